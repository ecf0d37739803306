"""JOINED: say what this file does."""

from bert_tf.families.config import BertConfig
from bert_tf.tokenization.wordpiece import Tokenizer


def has_next_sentence(config: BertConfig, tokenizer: Tokenizer | None) -> bool:
    """Whether the model was made for that task. Only BERT was."""
    marks_pairs = tokenizer is None or bool(tokenizer.vocabulary.template.second_segment_id)
    return config.family.has_next_sentence and marks_pairs
