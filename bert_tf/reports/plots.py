"""Draws learning curves and confusion matrices, in fonts that can show the user's labels."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.reports.evaluation import Breakdown, as_held_out, read_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_log = get_logger(__name__)

_FIRST_FONT = "DejaVu Sans"  # It comes with matplotlib.
_MOST_DRAWN_LABELS = 60


@contextlib.contextmanager
def png_figure(path: Path, size: tuple[float, float], **options: Any) -> Iterator["Figure"]:
    """Yields a figure of `size` inches, and saves it. Without a layout, it is cropped to fit."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, **options)
    yield figure
    with files.atomic_file(path) as draft:
        figure.savefig(draft, format="png", bbox_inches=None if "layout" in options else "tight")


@contextlib.contextmanager
def optional_picture(path: Path) -> Iterator[Path]:
    """Turns any failure to draw into a warning, so that a run's results are not lost to it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of characters that no font has.
            yield path
    except Exception as error:
        _log.warning("%s could not be drawn: %s", path, error)


def fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Returns font families that can draw `text`, and the characters that no font has."""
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

    families, installed = [_FIRST_FONT], font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda font: (font.name != _FIRST_FONT, font.name)):
        if lacking and not font.name.startswith("Last Resort"):
            with contextlib.suppress(OSError, RuntimeError):
                drawn = font_manager.get_font(font.fname).get_charmap()
                if found := {character for character in lacking if ord(character) in drawn}:
                    families.append(font.name)
                    lacking = lacking - found
    return list(dict.fromkeys(families)), lacking


def draw_progress(
    folder: Path, baselines: Mapping[str, float], evaluations: Mapping[int, Mapping[str, float]]
) -> None:
    """Draws a run's `learning_curves.png`. `evaluations` adds, by step, scores that it lacks."""
    if lines := read_metrics(folder):
        lines += [{"step": step, **as_held_out(scores)} for step, scores in evaluations.items()]
        with optional_picture(folder / "learning_curves.png") as path:
            draw_curves(sorted(lines, key=lambda line: line["step"]), baselines, path)


def draw_curves(
    lines: Sequence[Mapping[str, float]], baselines: Mapping[str, float], path: Path
) -> None:
    """Draws the lines of `metrics.jsonl`, and a level line for each of `baselines`."""
    names = list(dict.fromkeys(name for line in lines for name in line))
    names = [name for name in names if name.removeprefix("eval_") not in baselines]
    losses = [name for name in names if "loss" in name.split("_")]
    panels = {
        "Loss": losses,
        "Scores": [n for n in names if n.startswith("eval_") and n not in losses],
        "Learning rate": ["learning_rate"],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    colours: dict[str, str] = {}
    with png_figure(path, (4.8 * len(panels), 3.8), dpi=110, layout="constrained") as figure:
        for number, (title, shown) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="Step")
            for name in shown:
                points = [(x["step"], x[name]) for x in lines if x.get(name) is not None]
                # A metric has one colour: solid on the training data, dashed on the held-out data.
                colour = colours.setdefault(name.removeprefix("eval_"), f"C{len(colours) % 10}")
                marker = "o" if len(points) < 50 else ""
                style = marker + ("--" if name.startswith("eval_") else "-")
                axes.plot(*zip(*points, strict=True), style, color=colour, ms=3, label=name)
            shades = itertools.cycle(("black", "grey"))
            for name, level in reversed(list(baselines.items())):
                if title == ("Loss" if name.endswith("loss") else "Scores"):
                    axes.axhline(level, color=next(shades), linestyle=":", label=name)
            axes.locator_params("x", nbins=6, integer=True)
            axes.grid(alpha=0.3)
            if title != "Learning rate" and axes.lines:
                # A name may end in that of a user's file.
                font = {"size": "small", "family": fonts_for("".join(shown))[0]}
                for text in axes.legend(prop=font).get_texts():
                    text.set_parse_math(False)


def draw_matrix(breakdown: Breakdown, path: Path) -> None:
    """Draws a confusion matrix, with each cell shaded by its share of its row."""
    square = breakdown.columns is breakdown.labels
    drawn = np.sort(np.argsort(-breakdown.actual, kind="stable")[:_MOST_DRAWN_LABELS])
    matrix = breakdown.matrix[drawn][:, drawn] if square else breakdown.matrix[drawn]
    shares = matrix / np.maximum(breakdown.matrix[drawn].sum(axis=1, keepdims=True), 1)
    labels = {number: breakdown.labels[number][:30] for number in drawn}
    fonts, lacking = fonts_for("".join(labels.values()))
    rows = [f"#{number}" if lacking & set(label) else label for number, label in labels.items()]
    columns = rows if square else breakdown.columns
    style: dict[str, Any] = {"family": fonts, "parse_math": False}

    size = (3.2 + 0.55 * len(columns), 2.6 + 0.45 * len(rows))
    with png_figure(path, size, dpi=110, layout="constrained") as figure:
        axes = figure.add_subplot()
        if square:
            axes.set(xlabel="Predicted", ylabel="True")
        if len(drawn) < len(breakdown.labels):
            axes.set_title(f"The {len(drawn)} most frequent of {len(breakdown.labels)} labels")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_yticks(range(len(rows)), rows, **style)
        axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", **style)
        for y, x in zip(*np.nonzero(matrix), strict=True):
            colour = "white" if shares[y, x] > 0.55 else "black"
            axes.text(x, y, matrix[y, x], ha="center", va="center", color=colour, size=9)
