"""Documents, relevance judgements, exact search and its scores. It knows nothing of models."""
