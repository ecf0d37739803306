"""BERT as Keras layers and models."""
