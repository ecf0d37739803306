"""Other families, embeddings, search and few-shot training, against their own libraries."""
