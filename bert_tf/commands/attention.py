"""The attention weights of every layer and head, for one text or pair."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, PathName, option
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.batching.windows import check_pairs
from bert_tf.commands.signatures import takes
from bert_tf.families.config import BertConfig
from bert_tf.inference.loading import InferenceModel, ModelFileOptions
from bert_tf.inference.model import GivenModel, LoadedModel, Numbers, model_option, read_numbers
from bert_tf.reports.attention import Attention, draw_heat_maps, is_our_page, write_page
from bert_tf.tasks.generate import encoding
from bert_tf.tasks.generate.task import GenerateTask
from bert_tf.tokenization.wordpiece import Tokenizer

# The page grows with the square of this: to 6 MB for BERT-Base.
MOST_TOKENS = 128


def encode(
    config: BertConfig, tokenizer: Tokenizer, texts: Sequence[str]
) -> tuple[Sequences, list[str]]:
    """The sequence, and its tokens as they are shown: an unknown one with what it stands for."""
    if len(texts) == 2:
        check_pairs(config, tokenizer)
    vocabulary, sequences = tokenizer.vocabulary, SequenceList(tokenizer.vocabulary)
    segments = [tokenizer.tokenize_with_masks(text) for text in texts]
    sequences.add(0, [[token.id for token in tokens] for tokens in segments])
    unknown = (
        text[token.start : token.end][:12]
        for text, tokens in zip(texts, segments, strict=True)
        for token in tokens
        if token.id == vocabulary.unk_id
    )
    shown = [
        tokenizer.spell(number) + (f" {next(unknown)}" if number == vocabulary.unk_id else "")
        for number in sequences.token_ids[0]
    ]
    most = min(MOST_TOKENS, config.usable_positions)
    if len(shown) > most:
        raise UserError(f"--text makes {len(shown)} tokens; {most} can be shown. Shorten it.")
    return sequences.finish(), shown


def within_text(encoder: Any, sequence: Sequences) -> np.ndarray:
    return _stacked(encoder.attention_weights(sequence.take(np.arange(1))))


def from_target_to_source(
    trained: InferenceModel, source: Sequences, shown: list[str], texts: Sequence[str]
) -> Attention:
    """What each target token looked at as it was written. Without a target, it is generated."""
    task = trained.task
    assert isinstance(task, GenerateTask)
    rules, vocabulary = task.rules, task.tokenizer.vocabulary
    if len(texts) == 2:
        ids = [*task.target_tokenizer.encode(texts[1]), task.target_end_id]
    else:
        [found] = encoding.search_sources(trained.runner, source, rules, None, None)
        ids = [int(n) for n in found["output_ids"] if n >= 0]
        texts = [*texts, task.detokenizer.text(ids)]
        ids += [] if found["reached_max_length"] else [task.target_end_id]
    if len(ids) > (most := min(MOST_TOKENS, task.config.usable_positions)):
        raise UserError(
            f"The target has {len(ids)} tokens; {most} can be shown. Give a shorter --text_pair."
        )
    inputs = {
        **source.take(np.arange(1)),
        "decoder_input_ids": np.array([[rules.start_id, *ids[:-1]]], np.int32),
    }
    tokens = [task.tokenizer.spell(n) if n < len(vocabulary) else "?" for n in ids]
    return Attention(texts, tokens, shown, _stacked(trained.model.cross_attention_weights(inputs)))


def _stacked(by_layer: Sequence[Any]) -> np.ndarray:
    return np.stack([weights[0].numpy() for weights in by_layer]).astype(np.float32)


# JOINED: `bert_tf.plot_attention`.

_log = get_logger(__name__)


def _check_output_dir(options: "AttentionOptions", flag: str) -> None:
    """An earlier plot is replaced. Its page shows that both files are ours."""
    present = [path for path in options.outputs if path.exists()]
    if present and not is_our_page(options.outputs[1]):
        raise UserError(f"--{flag} holds {present[-1]}, which bert-tf did not write. Name another.")


@dataclasses.dataclass(frozen=True)
class AttentionOptions(ModelFileOptions):
    model: PathName | LoadedModel = model_option()
    text: str = option(REQUIRED, f"The text. With --text_pair it may have {MOST_TOKENS} tokens.")
    _: dataclasses.KW_ONLY
    text_pair: str | None = option(
        None,
        "A second text, which follows the first. For a model that generates, it is a target to "
        "show in place of the model's own.",
    )
    output_dir: PathName = option(
        ".", "The folder for attention.png and attention.html.", guard=_check_output_dir
    )
    layers: Numbers | None = option(
        None, "The layers in the picture, counted from 0 and joined by commas. By default all."
    )
    heads: Numbers | None = option(
        None, "The heads in the picture, counted from 0 and joined by commas. By default all."
    )

    @property
    def outputs(self) -> tuple[Path, Path]:
        folder = files.named_path(self.output_dir)
        return folder / "attention.png", folder / "attention.html"


@takes(AttentionOptions)
def plot_attention(options: AttentionOptions) -> tuple[Path, Path]:
    """Draws a text's attention. Returns the paths of the picture and of the page."""
    model = GivenModel(options.model, "model", options)
    config = model.config
    depth, width = config.decoder_layers or config.num_hidden_layers, config.num_attention_heads
    layers = [number % depth for number in read_numbers(options.layers, "layers", depth)]
    heads = [number % width for number in read_numbers(options.heads, "heads", width)]
    texts = [text for text in (options.text, options.text_pair) if text is not None]
    if config.decoder_layers:
        sequence, tokens = encode(config, model.tokenizer, texts[:1])
        attention = from_target_to_source(model.load(), sequence, tokens, texts)
    else:
        sequence, tokens = encode(config, model.tokenizer, texts)
        found = within_text(model.load().encoder, sequence)
        attention = Attention(texts, tokens, tokens, found)
    picture_file, page_file = options.outputs
    draw_heat_maps(attention, layers, heads, picture_file)
    write_page(attention, page_file)
    _log.info("Wrote %s and %s.", picture_file, page_file)
    return picture_file, page_file
