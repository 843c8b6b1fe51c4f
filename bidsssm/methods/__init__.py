"""One package for each method. `registry.py` finds them, and no other code knows their names."""
