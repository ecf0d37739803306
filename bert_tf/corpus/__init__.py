"""From raw text to a corpus and a vocabulary."""
