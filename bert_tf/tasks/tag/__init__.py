"""A tag for each word, such as its part of speech or its place in an entity."""
