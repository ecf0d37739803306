"""Texts with character spans and their relations, as annotation tools export them."""
