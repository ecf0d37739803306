"""Measures whether a classifier can be trusted, and how it does with few labels or none."""
