"""Published models of the later families, against transformers."""
