"""The Keras layers and models that a `.keras` file may name. Importing them registers them."""

from bert_tf.layers.blocks import DecoderBlock, EncoderBlock, SelfAttention
from bert_tf.layers.encoder import BertEncoder, DenseEncoder, Embeddings, Pooler
from bert_tf.layers.heads import ClassificationHead, MaskedLMHead
from bert_tf.layers.models import (
    BertClassifier,
    BertPretrainer,
    BertReader,
    BertRelationClassifier,
    BertSeq2Seq,
    BertTagger,
)

__all__ = [
    "BertClassifier",
    "BertEncoder",
    "BertPretrainer",
    "BertReader",
    "BertRelationClassifier",
    "BertSeq2Seq",
    "BertTagger",
    "ClassificationHead",
    "DecoderBlock",
    "DenseEncoder",
    "Embeddings",
    "EncoderBlock",
    "MaskedLMHead",
    "Pooler",
    "SelfAttention",
]
