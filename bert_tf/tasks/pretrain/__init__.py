"""Pre-training by masked-LM and next-sentence prediction, and filling masks."""
