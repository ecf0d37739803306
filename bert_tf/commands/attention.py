"""`bert_tf.plot_attention`: a text's attention, as heat maps and as a self-contained page."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import REQUIRED, Numbers, Options, PathName, group, option, read_numbers
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.batching.windows import check_pairs
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.inference.loading import InferenceModel, model_option
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.reports.plots import fonts_for, png_figure
from bert_tf.runtime.runner import without_tf32
from bert_tf.tasks.generate.task import GenerateTask

_log = logs.get_logger(__name__)

# The page grows with the square of this: to 6 MB for BERT-Base.
MOST_TOKENS = 128
_PAGE_TITLE = b"'unsafe-inline'\">\n<title>Attention</title>"
_DOTS_PER_INCH = 100
_LARGEST_SIDE = 6000  # In pixels, as are the next two.
_SMALLEST_CELL, _LARGEST_CELL = 13, 30
_GAP = 2  # Cells between two maps.


@dataclasses.dataclass(frozen=True)
class Attention:
    """The weights [layers, heads, tokens, seen_tokens] with which one text's tokens attend.

    Each row adds up to 1. In an encoder, `tokens` and `seen_tokens` are the same.
    """

    texts: Sequence[str]
    tokens: list[str]
    seen_tokens: list[str]
    weights: np.ndarray


def _check_output_dir(options: "AttentionOptions", flag: str) -> None:
    """Lets only an earlier plot be replaced. Its page shows that both files are ours."""
    present = [path for path in options.outputs if path.exists()]
    page = options.outputs[1]
    start = files.read_range(page, 0, min(page.stat().st_size, 1000)) if page.is_file() else b""
    if present and _PAGE_TITLE not in start:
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
    """Does what `plot_attention` does, from checked options."""
    model = given_model(options.model, "model", options.model_files)
    config = model.config
    depth, width = config.decoder_layers or config.num_hidden_layers, config.num_attention_heads
    layers = [number % depth for number in read_numbers(options.layers, "layers", depth)]
    heads = [number % width for number in read_numbers(options.heads, "heads", width)]
    texts = [text for text in (options.text, options.text_pair) if text is not None]
    attention = (cross_attention if config.decoder_layers else self_attention)(model, texts)
    picture_file, page_file = options.outputs
    _draw_heat_maps(attention, layers, heads, picture_file)
    _write_page(attention, page_file)
    _log.info("Wrote %s and %s.", picture_file, page_file)
    return picture_file, page_file


def self_attention(model: InferenceModel, texts: Sequence[str]) -> Attention:
    """Measures what each token of a text or pair attends to in the encoder."""
    sequence, tokens = encode(model, texts)
    encoder = model.weights("show attention").encoder
    with without_tf32():
        weights = encoder.attention_weights(sequence.take(np.arange(1)))
    return Attention(texts, tokens, tokens, np.concatenate(weights).astype(np.float32))


def cross_attention(model: InferenceModel, texts: Sequence[str]) -> Attention:
    """Measures what each target token attends to in the source. A missing target is generated."""
    source, source_tokens = encode(model, texts[:1])
    seq2seq = model.weights("show attention").model
    task, runner = model.serving(GenerateTask), model.runner()
    if len(texts) == 2:
        ids = [*task.target_tokenizer.encode(texts[1]), task.target_end_id]
    else:
        [found] = task.search(runner, source)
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
        flags = ("--text", "--text_pair")[: len(texts)]
        longer = flags[len(segments[-1]) > len(segments[0])]
        makes = f"{' and '.join(flags)} {'make' if len(texts) == 2 else 'makes'}"
        raise UserError(f"{makes} {len(shown)} tokens; {most} can be shown. Shorten {longer}.")
    return sequences.finish(), shown


def _write_page(attention: Attention, path: Path) -> None:
    """Writes a page on which every layer and head can be explored."""
    fixed_point = (attention.weights * 65535).round().astype("<u2")
    data = {
        "texts": list(attention.texts),
        "tokens": attention.tokens,
        "seen_tokens": attention.seen_tokens,
        "layers": fixed_point.shape[0],
        "heads": fixed_point.shape[1],
        "weights": base64.b64encode(fixed_point.tobytes()).decode(),
    }
    # Without a "<", the user's text cannot end the script element that holds it.
    inert = json.dumps(data).replace("<", "\\u003c")
    template = resources.files("bert_tf.reports").joinpath("page.html").read_text("utf-8")
    files.write_text(path, template.replace("{{data}}", inert))


def _draw_heat_maps(
    attention: Attention, layers: Sequence[int], heads: Sequence[int], path: Path
) -> None:
    """Draws a row of maps for each of `layers`, and a column for each of `heads`."""
    from matplotlib.colors import PowerNorm

    (tokens, seen_tokens), fonts = _legible(attention.tokens, attention.seen_tokens)
    row_step, column_step = len(tokens) + _GAP, len(seen_tokens) + _GAP
    rows, columns = (_LARGEST_SIDE // (step * _SMALLEST_CELL) for step in (row_step, column_step))
    if len(layers) > rows or len(heads) > columns:
        layers, heads = list(layers[-rows:]), list(heads[:columns])
        _log.warning(
            "The picture has room for %s only; --layers and --heads choose others. The page "
            "has all.",
            f"layers {layers} and heads {heads}",
        )
    # One image for the whole grid: an axes for each of 144 maps would take a minute.
    maps = attention.weights[np.ix_(layers, heads)]
    maps = np.pad(maps, ((0, 0), (0, 0), (0, _GAP), (0, _GAP)), constant_values=np.nan)
    grid = maps.transpose(0, 2, 1, 3).reshape(len(layers) * row_step, -1)[:-_GAP, :-_GAP]
    cell = np.clip(900 // max(grid.shape), _SMALLEST_CELL, _LARGEST_CELL)
    width, height = np.array(grid.shape[::-1]) * cell / _DOTS_PER_INCH

    with png_figure(path, (width, height), dpi=_DOTS_PER_INCH) as figure:
        axes = figure.add_axes((0, 0, 1, 1), frameon=False)
        image = axes.imshow(grid, "viridis", PowerNorm(0.5, 0, 1), interpolation="nearest")
        style = {"family": fonts, "size": min(cell * 0.62, 12), "parse_math": False}
        sides = (axes.yaxis, tokens, layers, 0), (axes.xaxis, seen_tokens, heads, 90)
        for axis, labels, numbers, turn in sides:
            starts = (len(labels) + _GAP) * np.arange(len(numbers))
            places = (starts[:, None] + np.arange(len(labels))).ravel()
            axis.set_ticks(places, labels * len(numbers), rotation=turn, **style)
        axes.tick_params(length=0)
        axes.set(xlabel="Token attended to", ylabel="Token that attends")
        for place, head in enumerate(heads):
            middle = column_step * place + len(seen_tokens) / 2 - 0.5
            axes.text(middle, -0.8, f"Head {head}", ha="center", va="bottom")
        for place, layer in enumerate(layers):
            right, middle = grid.shape[1] - 0.2, row_step * place + len(tokens) / 2 - 0.5
            axes.text(right, middle, f"Layer {layer}", rotation=270, ha="left", va="center")
        key_height = min(3 / height, 1)
        key = figure.add_axes((1 + 0.45 / width, 1 - key_height, 0.15 / width, key_height))
        figure.colorbar(image, key, label="Share of attention")


def _legible(*sides: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """Returns the tokens, with its place for each that no font can draw, and the fonts."""
    fonts, lacking = fonts_for("".join(token for tokens in sides for token in tokens))
    if lacking:
        _log.warning(
            "No installed font has %s, so the picture shows those tokens by their place. For "
            "Chinese, install Noto Sans CJK (on Debian: fonts-noto-cjk).",
            name_some(sorted(lacking)),
        )
    return [
        [f"({n})" if lacking & set(token) else token for n, token in enumerate(tokens)]
        for tokens in sides
    ], fonts
