"""Weights on disk, in the formats of Google and of Hugging Face."""
