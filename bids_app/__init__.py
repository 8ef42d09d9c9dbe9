"""Everything that knows BIDS, files and users."""
