"""Times the compiled training step on a GPU that has JAX and PyTorch, but no TensorFlow."""
