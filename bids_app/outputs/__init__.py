"""Results as a BIDS derivative."""
