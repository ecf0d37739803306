"""Pre-training records: making them from documents, and reading them in batches."""
