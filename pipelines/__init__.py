"""The science: numerical modules on arrays, and thin workflows over them."""
