"""iEEG: high-frequency broadband power and encoding models."""
