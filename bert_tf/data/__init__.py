"""Users' data, from tables or rows in memory to packed batches. Nothing here imports TensorFlow."""
