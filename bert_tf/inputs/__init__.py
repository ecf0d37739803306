"""From stored examples to packed batches."""
