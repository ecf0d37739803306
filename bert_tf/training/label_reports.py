"""Writes an evaluation's table of labels, and its confusion matrix as a picture."""

from pathlib import Path

import numpy as np

from bert_tf.io import files
from bert_tf.text.fonts import fonts_for
from bert_tf.training.evaluation import Breakdown, precision_recall_f1

_MOST_DRAWN_LABELS = 60


def write_report(breakdown: Breakdown, path: Path) -> None:
    lines = ["   #  precision  recall      f1  support  label\n"]
    counts = zip(breakdown.right, breakdown.predicted, breakdown.actual, strict=True)
    for number, (label, each) in enumerate(zip(breakdown.labels, counts, strict=True)):
        precision, recall, f1 = precision_recall_f1(*each)
        lines.append(f"{number:4}{precision:11.4f}{recall:8.4f}{f1:8.4f}{each[2]:9}  {label}\n")
    files.write_text(path, "".join(lines))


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
