"""Training embeddings, by contrasting texts that belong together with those that do not."""
