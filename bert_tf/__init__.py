"""BERT on TensorFlow 2 and Keras 3. TensorFlow is imported when a model or a layer is asked for."""

import lazy_loader
import wrapt

__version__ = "0.1.0"

# __init__.pyi lists the public names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

wrapt.register_post_import_hook("bert_tf.layers.keras_names:register", "keras")
