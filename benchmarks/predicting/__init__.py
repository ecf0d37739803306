"""Predicting on a CPU, against transformers and the back ends of sentence-transformers."""
