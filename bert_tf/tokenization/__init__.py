"""WordPiece, other tokenizers, and their files."""
