"""Scores, reports and prediction files, from arrays. No TensorFlow."""
