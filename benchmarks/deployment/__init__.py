"""Distilled students against their teachers, and the server against a call in its process."""
