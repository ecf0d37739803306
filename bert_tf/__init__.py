"""BERT on TensorFlow 2 and Keras 3. TensorFlow is imported when a model or a layer is asked for."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "load": "inference.opening",
    "LoadedModel": "inference.model",
    "Classification": "inference.results",
    "Tagging": "inference.results",
    "Word": "inference.results",
    "Entity": "inference.results",
    "Answer": "inference.results",
    "Filling": "inference.results",
    "BertConfig": "config",
    "UserError": "errors",
    "Token": "text.tokenizer",
    "Tokenizer": "text.tokenizer",
    "Vocabulary": "text.vocabulary",
    "Embeddings": "modeling.layers",
    "SelfAttention": "modeling.layers",
    "EncoderBlock": "modeling.layers",
    "Pooler": "modeling.layers",
    "MaskedLMHead": "modeling.heads",
    "ClassificationHead": "modeling.heads",
    "BertEncoder": "modeling.models",
    "BertPretrainer": "modeling.models",
    "BertClassifier": "modeling.models",
    "BertTagger": "modeling.models",
    "BertReader": "modeling.models",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from bert_tf.config import BertConfig as BertConfig
    from bert_tf.errors import UserError as UserError
    from bert_tf.inference.model import LoadedModel as LoadedModel
    from bert_tf.inference.opening import load as load
    from bert_tf.inference.results import Answer as Answer
    from bert_tf.inference.results import Classification as Classification
    from bert_tf.inference.results import Entity as Entity
    from bert_tf.inference.results import Filling as Filling
    from bert_tf.inference.results import Tagging as Tagging
    from bert_tf.inference.results import Word as Word
    from bert_tf.modeling.heads import ClassificationHead as ClassificationHead
    from bert_tf.modeling.heads import MaskedLMHead as MaskedLMHead
    from bert_tf.modeling.layers import Embeddings as Embeddings
    from bert_tf.modeling.layers import EncoderBlock as EncoderBlock
    from bert_tf.modeling.layers import Pooler as Pooler
    from bert_tf.modeling.layers import SelfAttention as SelfAttention
    from bert_tf.modeling.models import BertClassifier as BertClassifier
    from bert_tf.modeling.models import BertEncoder as BertEncoder
    from bert_tf.modeling.models import BertPretrainer as BertPretrainer
    from bert_tf.modeling.models import BertReader as BertReader
    from bert_tf.modeling.models import BertTagger as BertTagger
    from bert_tf.text.tokenizer import Token as Token
    from bert_tf.text.tokenizer import Tokenizer as Tokenizer
    from bert_tf.text.vocabulary import Vocabulary as Vocabulary


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bert_tf.{_HOMES[name]}"), name)
