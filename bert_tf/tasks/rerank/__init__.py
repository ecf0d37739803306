"""Reranking: a classifier of pairs that learns to order the texts found for a query."""
