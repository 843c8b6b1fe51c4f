"""File names, sidecars, the model file, and putting them in place safely."""
