"""Question answering: where in a context the answer starts and ends."""
