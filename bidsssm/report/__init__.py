"""Saved results to figures to HTML. Computes no statistic."""
