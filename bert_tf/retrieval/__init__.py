"""Exact search over vectors, its scores, and vectors on disk. It knows nothing of models."""
