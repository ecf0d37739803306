"""BERT on TensorFlow 2 and Keras 3. TensorFlow is imported when a model or a layer is asked for."""

import lazy_loader
import wrapt

__version__ = "0.1.0"

# The public names by module. docs/generate.py writes __init__.pyi from them.
_PUBLIC = {
    "base.errors": ["UserError"],
    "commands.adapt": ["adapt"],
    "commands.attention": ["plot_attention"],
    "commands.audit": ["Finding", "audit"],
    "commands.distill": ["distill"],
    "commands.estimators": ["TextClassifier", "TextEmbedder"],
    "commands.extract_features": ["extract_features"],
    "commands.corpus_steps": ["create_pretraining_data", "prepare_corpus", "train_vocab"],
    "commands.index": ["index"],
    "commands.predict": ["predict"],
    "commands.train": ["train"],
    "families.config": ["BertConfig"],
    "inference.document_index": ["DocumentIndex", "open_index"],
    "inference.explaining": ["Explanation", "WordWeight"],
    "inference.model": ["LoadedModel", "load"],
    "inference.open_answers": ["DocumentAnswer", "PassageHit"],
    "layers.attention": ["SelfAttention"],
    "layers.blocks": ["DecoderBlock", "EncoderBlock"],
    "layers.encoder": ["BertEncoder", "Embeddings", "Pooler"],
    "layers.heads": ["ClassificationHead", "MaskedLMHead"],
    "layers.models": [
        "BertClassifier",
        "BertPretrainer",
        "BertReader",
        "BertSeq2Seq",
        "BertTagger",
    ],
    "reports.results": ["Hit"],
    "tasks.answer.task": ["Answer"],
    "tasks.classify.task": ["Classification"],
    "tasks.generate.task": ["Generation"],
    "tasks.pretrain.task": ["Filling"],
    "tasks.relate.task": ["Relation", "Relations"],
    "tasks.tag.task": ["Entity", "Tagging", "Word"],
    "tokenization.vocabulary": ["Vocabulary"],
    "tokenization.wordpiece": ["Token", "Tokenizer"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_PUBLIC)

wrapt.register_post_import_hook("bert_tf.layers.keras_names:register", "keras")
