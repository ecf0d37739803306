"""The Keras layers and models."""
