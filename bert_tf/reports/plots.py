"""Finds installed fonts that can draw a text."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.reports.evaluation import Breakdown

_FIRST_CHOICE = "DejaVu Sans"  # It comes with matplotlib.


def fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Font families for matplotlib, and the characters that none of them has."""
    from matplotlib import font_manager

    manager = font_manager.fontManager
    families, lacking = _cover(set(text))
    if lacking:
        # matplotlib lists the fonts once, and misses any that were installed later.
        for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
            with contextlib.suppress(OSError, RuntimeError):
                manager.addfont(path)
        families, lacking = _cover(set(text))
    return families, lacking


def _cover(lacking: set[str]) -> tuple[list[str], set[str]]:
    from matplotlib import font_manager

    families = [_FIRST_CHOICE]
    installed = font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda font: (font.name != _FIRST_CHOICE, font.name)):
        if lacking and not font.name.startswith("Last Resort"):
            with contextlib.suppress(OSError, RuntimeError):
                drawn = font_manager.get_font(font.fname).get_charmap()
                if found := {character for character in lacking if ord(character) in drawn}:
                    families.append(font.name)
                    lacking = lacking - found
    return list(dict.fromkeys(families)), lacking


# JOINED: Draws a run's learning curves.

_log = get_logger(__name__)


@contextlib.contextmanager
def optional_picture(path: Path) -> Iterator[Path]:
    """Whatever goes wrong in drawing, the run's results must not be lost to it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of characters that no font has.
            yield path
    except Exception as error:
        _log.warning("%s could not be drawn: %s", path, error)


def draw_curves(
    lines: Sequence[Mapping[str, float]], baselines: Mapping[str, float], path: Path
) -> None:
    """`lines` are those of `metrics.jsonl`. Each of `baselines` is a level line."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = list(dict.fromkeys(name for line in lines for name in line))
    names = [name for name in names if name.removeprefix("eval_") not in baselines]
    losses = [name for name in names if "loss" in name.split("_")]
    panels = {
        "Loss": losses,
        "Scores": [n for n in names if n.startswith("eval_") and n not in losses],
        "Learning rate": ["learning_rate"],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    figure = Figure(figsize=(4.8 * len(panels), 3.8), layout="constrained")
    colours: dict[str, str] = {}
    for number, (title, shown) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="Step")
        for name in shown:
            points = [(line["step"], line[name]) for line in lines if line.get(name) is not None]
            # A metric has one colour: solid on the training data, dashed on the held-out data.
            colour = colours.setdefault(name.removeprefix("eval_"), f"C{len(colours) % 10}")
            marker = "o" if len(points) < 50 else ""
            style = marker + ("--" if name.startswith("eval_") else "-")
            axes.plot(*zip(*points, strict=True), style, color=colour, ms=3, label=name)
        shades = itertools.cycle(("black", "grey"))
        for name, level in reversed(list(baselines.items())):
            if title == ("Loss" if name.endswith("loss") else "Scores"):
                axes.axhline(level, color=next(shades), linestyle=":", label=name)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
        if title != "Learning rate" and axes.lines:
            # A name may end in that of a user's file.
            font = {"size": "small", "family": fonts_for("".join(shown))[0]}
            for text in axes.legend(prop=font).get_texts():
                text.set_parse_math(False)
    with files.atomic_file(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


# JOINED: Writes an evaluation's table of labels, and its confusion matrix as a picture.

_MOST_DRAWN_LABELS = 60


def draw_matrix(breakdown: Breakdown, path: Path) -> None:
    """A cell's shade is its share of its row. A label with no font goes by its number."""
    from matplotlib.figure import Figure

    square = breakdown.columns is breakdown.labels
    drawn = np.sort(np.argsort(-breakdown.actual, kind="stable")[:_MOST_DRAWN_LABELS])
    matrix = breakdown.matrix[drawn][:, drawn] if square else breakdown.matrix[drawn]
    shares = matrix / np.maximum(breakdown.matrix[drawn].sum(axis=1, keepdims=True), 1)
    labels = {number: breakdown.labels[number][:30] for number in drawn}
    fonts, lacking = fonts_for("".join(labels.values()))
    rows = [f"#{number}" if lacking & set(label) else label for number, label in labels.items()]
    columns = rows if square else breakdown.columns

    figure = Figure(
        figsize=(3.2 + 0.55 * len(columns), 2.6 + 0.45 * len(rows)), layout="constrained"
    )
    axes = figure.add_subplot()
    if square:
        axes.set(xlabel="Predicted", ylabel="True")
    if len(drawn) < len(breakdown.labels):
        axes.set_title(f"The {len(drawn)} most frequent of {len(breakdown.labels)} labels")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_yticks(range(len(rows)), rows, family=fonts, parse_math=False)
    axes.set_xticks(
        range(len(columns)), columns, family=fonts, parse_math=False, rotation=45, ha="right"
    )
    for row, column in zip(*np.nonzero(matrix), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, size=9)
    with files.atomic_file(path) as draft:
        figure.savefig(draft, format="png", dpi=110)
