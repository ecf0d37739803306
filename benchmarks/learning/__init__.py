"""Measures how much sooner `--recipe=fast` learns than the usual start."""
