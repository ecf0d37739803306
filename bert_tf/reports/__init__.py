"""Scores, plots and the model card."""
