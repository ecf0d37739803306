"""`bert_tf.plot_attention`: every layer's and head's attention, for one text or pair."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Numbers, Options, PathName, group, option, read_numbers
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.batching.windows import check_pairs
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.inference.loading import InferenceModel, model_option
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.reports.attention import Attention, draw_heat_maps, is_our_page, write_page
from bert_tf.runtime.runner import without_tf32
from bert_tf.tasks.generate.task import GenerateTask

_log = logs.get_logger(__name__)

# The page grows with the square of this: to 6 MB for BERT-Base.
MOST_TOKENS = 128


def _check_output_dir(options: "AttentionOptions", flag: str) -> None:
    """Lets only an earlier plot be replaced. Its page shows that both files are ours."""
    present = [path for path in options.outputs if path.exists()]
    if present and not is_our_page(options.outputs[1]):
        raise UserError(f"--{flag} holds {present[-1]}, which bert-tf did not write. Name another.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionOptions(Options):
    """The text whose attention to show, and which layers and heads to draw."""

    model: PathName | LoadedModel = model_option()
    text: str = option(REQUIRED, f"The text. With --text_pair it may have {MOST_TOKENS} tokens.")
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
    model_files: ModelFileOptions = group(ModelFileOptions)

    @property
    def outputs(self) -> tuple[Path, Path]:
        folder = files.named_path(self.output_dir)
        return folder / "attention.png", folder / "attention.html"


def plot_attention(model: PathName | LoadedModel, text: str, **options: Any) -> tuple[Path, Path]:
    """Draws a text's attention. Returns the paths of the picture and of the page."""
    with logs.showing_progress():
        return draw_attention(AttentionOptions.from_arguments(options, model=model, text=text))


def draw_attention(options: AttentionOptions) -> tuple[Path, Path]:
    model = given_model(options.model, "model", options.model_files)
    config = model.config
    depth, width = config.decoder_layers or config.num_hidden_layers, config.num_attention_heads
    layers = [number % depth for number in read_numbers(options.layers, "layers", depth)]
    heads = [number % width for number in read_numbers(options.heads, "heads", width)]
    texts = [text for text in (options.text, options.text_pair) if text is not None]
    attention = (cross_attention if config.decoder_layers else self_attention)(model, texts)
    picture_file, page_file = options.outputs
    draw_heat_maps(attention, layers, heads, picture_file)
    write_page(attention, page_file)
    _log.info("Wrote %s and %s.", picture_file, page_file)
    return picture_file, page_file


def self_attention(model: InferenceModel, texts: Sequence[str]) -> Attention:
    """Measures what each token of a text or pair attends to in the encoder."""
    sequence, tokens = encode(model, texts)
    encoder = model.keras("show attention").encoder
    with without_tf32():
        weights = encoder.attention_weights(sequence.take(np.arange(1)))
    return Attention(texts, tokens, tokens, np.concatenate(weights).astype(np.float32))


def cross_attention(model: InferenceModel, texts: Sequence[str]) -> Attention:
    """Measures what each target token attends to in the source. A missing target is generated."""
    source, source_tokens = encode(model, texts[:1])
    seq2seq, task = model.keras("show attention").model, model.task
    assert isinstance(task, GenerateTask)
    if len(texts) == 2:
        ids = [*task.target_tokenizer.encode(texts[1]), task.target_end_id]
    else:
        [found] = task.search(model.runner, source)
        ids = [int(n) for n in found["output_ids"] if n >= 0]
        texts = [*texts, task.detokenizer.text(ids)]
        ids += [] if found["reached_max_length"] else [task.target_end_id]
    if len(ids) > (most := min(MOST_TOKENS, task.config.usable_positions)):
        raise UserError(
            f"The target has {len(ids)} tokens; {most} can be shown. Give a shorter --text_pair."
        )
    inputs = source.take(np.arange(1))
    inputs["decoder_input_ids"] = np.array([[task.rules.start_id, *ids[:-1]]], np.int32)
    with without_tf32():
        weights = seq2seq.cross_attention_weights(inputs)
    tokens = [task.tokenizer.spell(n) if n < len(task.tokenizer.vocabulary) else "?" for n in ids]
    return Attention(texts, tokens, source_tokens, np.concatenate(weights).astype(np.float32))


def encode(model: InferenceModel, texts: Sequence[str]) -> tuple[Sequences, list[str]]:
    """Returns the sequence, and its tokens as shown: an unknown one with what it stands for."""
    config, tokenizer = model.config, model.tokenizer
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
    if len(shown) > (most := min(MOST_TOKENS, config.usable_positions)):
        raise UserError(f"--text makes {len(shown)} tokens; {most} can be shown. Shorten it.")
    return sequences.finish(), shown
