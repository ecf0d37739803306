"""What a model can do. Each task is a folder here and an entry in `registry`."""
