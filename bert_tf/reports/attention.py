"""Shows attention weights, as a grid of heat maps and as a page that needs no network."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.reports.plots import fonts_for, png_figure

_log = get_logger(__name__)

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


def is_our_page(path: Path) -> bool:
    if not path.is_file():
        return False
    return _PAGE_TITLE in files.read_range(path, 0, min(path.stat().st_size, 1000))


def write_page(attention: Attention, path: Path) -> None:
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
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    files.write_text(path, template.replace("{{data}}", inert))


def draw_heat_maps(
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
