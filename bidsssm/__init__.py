"""Derive, validate and apply disease-related brain patterns."""

__version__ = "0.1.0"
