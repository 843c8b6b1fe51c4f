"""Scoring a pattern so that the scanner matters little."""
