"""Words to vectors and model RDMs."""
