"""Models as ONNX graphs, for the inference engines and for exports. None needs TensorFlow."""
