"""Generating text from text: translations, summaries and replies."""
