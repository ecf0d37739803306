"""The attention weights of every layer and head, for one text or pair."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.opening import ModelFiles
from bert_tf.inputs.sequences import SequenceList, Sequences

if TYPE_CHECKING:
    from bert_tf.inference.trained import Trained

# The page grows with the square of this: to 6 MB for BERT-Base.
MOST_TOKENS = 128


@dataclasses.dataclass(frozen=True)
class Attention:
    """`weights` is [layers, heads, from token, to token]; each row adds up to 1."""

    texts: Sequence[str]
    tokens: list[str]
    weights: np.ndarray


def encode(files: ModelFiles, texts: Sequence[str]) -> tuple[Sequences, list[str]]:
    """The sequence, and its tokens as they are shown: an unknown one with what it stands for."""
    vocabulary, shown = files.tokenizer.vocabulary, ["[CLS]"]
    if len(texts) > files.config.type_vocab_size:
        raise UserError("--text_pair: this model's type_vocab_size is 1.")
    segments = [files.tokenizer.tokenize_with_masks(text) for text in texts]
    for text, tokens in zip(texts, segments, strict=True):
        for piece, number, start, end in tokens:
            shown.append(
                f"{piece} {text[start:end][:12]}" if number == vocabulary.unk_id else piece
            )
        shown.append("[SEP]")
    most = min(MOST_TOKENS, files.config.max_position_embeddings)
    if len(shown) > most:
        raise UserError(f"--text makes {len(shown)} tokens; {most} can be shown. Shorten it.")
    made = SequenceList(vocabulary)
    made.add(0, [[token.id for token in tokens] for tokens in segments])
    return made.finish(np.zeros(1)), shown


def measure(trained: "Trained", sequence: Sequences) -> np.ndarray:
    from bert_tf.modeling.models import visible_keys

    batch, weights = sequence.take(np.arange(1)), []
    visible = visible_keys(batch["input_mask"])
    hidden = trained.encoder.embeddings(batch["input_ids"], batch["segment_ids"])
    for block in trained.encoder.blocks:
        weights.append(block.attention.probabilities(hidden, visible)[0].numpy())
        hidden = block(hidden, visible)
    return np.stack(weights)
