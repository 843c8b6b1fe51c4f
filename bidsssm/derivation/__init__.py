"""What the methods share: their settings, screening, preparation, and the building of a model."""
