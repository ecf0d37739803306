"""Translation and summaries: their scores, and their speed against transformers."""
