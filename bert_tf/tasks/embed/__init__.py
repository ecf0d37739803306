"""A vector for each text or token. Every model serves this task, since it needs no head."""
