"""Times bert-tf and transformers in turn, on the same batches. `make benchmark` runs it."""
