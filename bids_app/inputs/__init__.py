"""From a dataset and the settings to a checked plan of plain records."""
