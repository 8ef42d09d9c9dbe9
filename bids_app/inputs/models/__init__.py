"""From the models in the settings to checked records. `catalogue.py` lists the kinds."""
