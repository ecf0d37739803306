"""Token sequences, their windows, and packing them into batches."""
