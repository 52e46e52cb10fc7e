"""Machine files: their keys, units and loading."""
