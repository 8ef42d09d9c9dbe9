"""Group statistics."""
