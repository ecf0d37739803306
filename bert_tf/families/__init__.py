"""The model families, a file each, and their config."""
