"""From raw text to a corpus, a vocabulary and pre-training records."""
