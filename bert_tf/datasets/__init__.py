"""Readers of labelled data. Nothing here imports TensorFlow."""
