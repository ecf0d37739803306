"""Draws attention as a grid of heat maps: a row for each layer, a column for each head."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bert_tf.api.attention.weights import Attention
from bert_tf.errors import name_some
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.text.fonts import fonts_for

_log = get_logger(__name__)

_DOTS_PER_INCH = 100
_LARGEST_SIDE = 6000  # In pixels, as are the next two.
_SMALLEST_CELL, _LARGEST_CELL = 13, 30
_GAP = 2  # Cells between two maps.


def draw(attention: Attention, layers: Sequence[int], heads: Sequence[int], path: Path) -> None:
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    (tokens, seen_tokens), fonts = _legible(attention.tokens, attention.seen_tokens)
    row_step, column_step = len(tokens) + _GAP, len(seen_tokens) + _GAP
    rows, columns = (_LARGEST_SIDE // (step * _SMALLEST_CELL) for step in (row_step, column_step))
    if len(layers) > rows or len(heads) > columns:
        layers, heads = layers[-rows:], heads[:columns]
        _log.warning(
            "The picture has room for layers %s and heads %s only; --layers and --heads choose "
            "others. The page has all.",
            list(layers),
            list(heads),
        )
    # One image for the whole grid: an axes for each of 144 maps would take a minute.
    maps = attention.weights[np.ix_(layers, heads)]
    maps = np.pad(maps, ((0, 0), (0, 0), (0, _GAP), (0, _GAP)), constant_values=np.nan)
    grid = maps.transpose(0, 2, 1, 3).reshape(len(layers) * row_step, -1)[:-_GAP, :-_GAP]
    cell = np.clip(900 // max(grid.shape), _SMALLEST_CELL, _LARGEST_CELL)
    width, height = np.array(grid.shape[::-1]) * cell / _DOTS_PER_INCH

    figure = Figure(figsize=(width, height), dpi=_DOTS_PER_INCH)
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    image = axes.imshow(grid, cmap="viridis", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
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
    key = figure.add_axes(
        (1 + 0.45 / width, 1 - min(3 / height, 1), 0.15 / width, min(3 / height, 1))
    )
    figure.colorbar(image, key, label="Share of attention")
    with files.atomic_file(path) as draft:
        figure.savefig(draft, format="png", bbox_inches="tight")


def _legible(*sides: Sequence[str]) -> tuple[list[list[str]], list[str]]:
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
