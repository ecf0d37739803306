"""From documents to pre-training records. Nothing here imports TensorFlow."""
