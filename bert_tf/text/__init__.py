"""Text in, token ids out. Nothing here imports TensorFlow."""
