"""A simulated study with known effects."""
