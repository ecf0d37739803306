"""Files, remote paths, decoding and worker processes. Nothing here imports TensorFlow."""
