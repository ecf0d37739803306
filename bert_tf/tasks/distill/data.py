"""Reads the texts that a student learns from, and those on which it is judged."""

import dataclasses
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.batching import sequences
from bert_tf.batching.sequences import Sequences
from bert_tf.formats.columns import ColumnNames, input_roles
from bert_tf.formats.sources import Rows, Source
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputFormat, InputReader
from bert_tf.tasks import splits
from bert_tf.tasks.bridge import FineTuningTask
from bert_tf.tasks.distill.training import DistillOptions
from bert_tf.tasks.splits import Splits, grouped_split, text_key
from bert_tf.tasks.task import Task

_log = get_logger(__name__)

_MOST_COMPARED = 1000
_FOR_UNLABELLED = ("text_column", "text_pair_column", *TableOptions.describe())


@dataclasses.dataclass(frozen=True)
class TransferData:
    """`compared` are unlabelled examples that are kept from the student if there is no dev set."""

    train: Sequences
    labelled: Splits
    compared: list[Any]


class _Unlabelled(NamedTuple):
    example: Any
    key: str


def read_data(
    task: Task, scorer: FineTuningTask, options: DistillOptions, teachers: Mapping[str, Any]
) -> TransferData:
    """`scorer` reads labelled data for `task`. It is the same one, but for an embedding model.

    `teachers` are the teacher's settings, which say what its own training held out.
    """
    labelled, parts, keys = _read_labelled(scorer, options, teachers), [], set()
    if labelled.train:
        title = f"Training data ({labelled.train.source})"
        parts.append(scorer.encode(scorer.to_learn(labelled.train.items), title).sequences)
        keys = set(splits.text_keys(scorer, labelled.train))
    unlabelled = _read_unlabelled(task, options)
    compared: list[Any] = []
    if not labelled.dev:
        compared, unlabelled = _hold_out(unlabelled, keys, options)
    elif options.splits_by_text and not options.dev_file:
        unlabelled = _without(set(splits.text_keys(scorer, labelled.dev[""])), unlabelled)
    labelled.count_seen(scorer, keys | {each.key for each in unlabelled})
    if unlabelled:
        parts.append(
            task.encode([each.example for each in unlabelled], "Unlabelled data").sequences
        )
    if not (parts := [part for part in parts if len(part)]):
        raise UserError("--unlabelled_file has no text to learn from.")
    return TransferData(sequences.concatenate(parts), labelled, compared)


def _hold_out(
    texts: list[_Unlabelled], labelled: Set[str], options: DistillOptions
) -> tuple[list[Any], list[_Unlabelled]]:
    """The examples to compare on, and the texts to learn from. `labelled` are learnt anyway."""
    by_text = options.splits_by_text
    keys = [each.key if by_text else number for number, each in enumerate(texts)]
    if len(set(keys)) < 2:
        return [], texts
    count = min(max(round(len(texts) * options.dev_fraction), 1), _MOST_COMPARED)
    held_out, rest = grouped_split([0] * len(texts), keys, count, options.split_seed)
    compared = [texts[n].example for n in held_out if texts[n].key not in labelled]
    _log.info("No --dev_file: holding out %d unlabelled example(s) to compare on.", len(compared))
    return compared, [texts[n] for n in rest]


def _without(held_out: Set[str], texts: list[_Unlabelled]) -> list[_Unlabelled]:
    kept = [each for each in texts if each.key not in held_out]
    if left_out := len(texts) - len(kept):
        _log.info("%d unlabelled example(s) are among the held-out ones, and stay out.", left_out)
    return kept


def _read_labelled(
    scorer: FineTuningTask, options: DistillOptions, teachers: Mapping[str, Any]
) -> Splits:
    """All is read as held-out data is, since the labels and the settings are the teacher's."""
    arguments = options.for_task(scorer, _FOR_UNLABELLED if options.unlabelled_file else ())
    reading, data = scorer.evaluation_options.from_arguments(arguments), Splits()
    if options.train_file:
        data.train = scorer.read(splits.one_source(options, "train_file"), "dev", reading)
    if options.dev_file:
        for suffix, source in splits.sources_by_suffix(options.dev_file, "dev_file").items():
            data.dev[suffix] = scorer.read(source, "dev", reading)
    elif data.train and options.held_out_share:
        # What the teacher's training held out is new to both models.
        may_follow = options.splits_by_text and "dev_fraction" not in options.given
        plan = splits.stored_plan(scorer, data.train, teachers) if may_follow else None
        if not (plan and "texts" in plan):
            plan = splits.plan_hold_out(scorer, data.train, options)
        data.train, held_out = splits.hold_out(scorer, data.train, plan, options)
        data.dev = {"": held_out} if held_out else {}
        if held_out and plan != teachers.get("held_out"):
            _log.info("If the teacher was trained on them, its score there is too high.")
    dev = Splits(dev=data.dev)
    scorer.settle_labels(dev, reading)
    return Splits(data.train, dev.dev)


def _read_unlabelled(task: Task, options: DistillOptions) -> list[_Unlabelled]:
    given, examples = options.unlabelled_file, []
    if not given:
        return []
    sources = [given] if isinstance(given, Rows) else files.match_all(given, "unlabelled_file")
    for source in sources:
        roles = input_roles(ColumnNames.of(options), task.text_columns)
        reader = InputReader(source, _layout_of(source, options), options, roles)
        rows = [row for group in reader.groups() for row in group if "".join(row.texts).strip()]
        if not rows:
            raise UserError(f"--unlabelled_file: {source} has no text.")
        _log.info("%s: %s unlabelled examples.", source, f"{len(rows):,}")
        for row in rows:
            example = task.example_of_row(row.texts, reader.place(row.line))
            examples.append(_Unlabelled(example, text_key(row.texts)))
    return examples


def _layout_of(source: Source, options: DistillOptions) -> InputFormat:
    """Flags that describe a labelled table must not turn a text a line into columns."""
    is_plain = isinstance(source, Path) and source.name.lower().endswith((".txt", ".txt.gz"))
    describes_table = (options.given - {"encoding"}) & set(_FOR_UNLABELLED)
    is_shared = describes_table and (options.train_file or options.dev_file)
    return (
        "text"
        if is_plain and is_shared and options.input_format == "auto"
        else options.input_format
    )
