"""Classifiers that select among mixed measures."""
