"""Finding the directed relation between two spans of a text."""
