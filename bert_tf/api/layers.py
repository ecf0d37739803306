"""The public Keras layers and models. Asking for one registers them all with Keras."""

from bert_tf.modeling.decoder import DecoderBlock
from bert_tf.modeling.encoder import BertEncoder
from bert_tf.modeling.heads import ClassificationHead
from bert_tf.modeling.layers import Embeddings, EncoderBlock, Pooler, SelfAttention
from bert_tf.tasks.answer.model import BertReader
from bert_tf.tasks.classify.model import BertClassifier
from bert_tf.tasks.embed import model as _embedding_model  # noqa: F401  (to register its class)
from bert_tf.tasks.generate.model import BertSeq2Seq
from bert_tf.tasks.pretrain.model import BertPretrainer, MaskedLMHead
from bert_tf.tasks.relate import model as _relation_model  # noqa: F401  (to register its class)
from bert_tf.tasks.tag.model import BertTagger

__all__ = [
    "BertClassifier",
    "BertEncoder",
    "BertPretrainer",
    "BertReader",
    "BertSeq2Seq",
    "BertTagger",
    "ClassificationHead",
    "DecoderBlock",
    "Embeddings",
    "EncoderBlock",
    "MaskedLMHead",
    "Pooler",
    "SelfAttention",
]
