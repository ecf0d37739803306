"""A text's attention weights, as a picture and as a page."""
