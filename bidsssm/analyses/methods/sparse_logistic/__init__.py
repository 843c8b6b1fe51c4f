"""Folded concave logistic regression."""
