"""The options of `run_classifier`."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Self

from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName, option
from bert_tf.batching.windows import LongText
from bert_tf.formats import classification
from bert_tf.formats.columns import Column
from bert_tf.formats.table import TableOptions
from bert_tf.tasks.options import HoldOutOptions, LabelledDataOptions

_ONLY_FOR_TABLES = (
    "train_file",
    "dev_file",
    "test_file",
    "text_column",
    "text_pair_column",
    "label_column",
    "problem_type",
    "separator",
    "quote_char",
    "header",
    "sheet",
    "defaults",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledTableOptions(TableOptions, LabelledDataOptions):
    text_column: Column | None = option(
        None, "The text's column, by name or by number from 0. By default it is inferred."
    )
    text_pair_column: Column | None = option(None, "The second text's column, for pairs of texts.")
    label_column: Column | Sequence[Column] | None = option(
        None, "The label's column, or several columns of 0s and 1s. By default it is inferred."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyOptions(LabelledTableOptions, HoldOutOptions):
    problem_type: Literal["single_label", "multi_label", "regression"] | None = option(
        None, "The kind of labels. By default it follows from the labels themselves."
    )
    class_weights: Literal["none", "balanced"] = option(
        "none", "With balanced, rare classes weigh more, so that all have the same share."
    )
    few_shot: bool = option(
        False,
        "For a few examples a class: tune an embedding model to tell the classes apart, and fit a "
        "head on it. Nothing is held out unless you give --dev_fraction.",
    )
    long_text: LongText | None = option(
        None, "How to read a text that is too long. By default whole, or with --task_name truncate."
    )
    task_name: str | None = option(
        None,
        f"A benchmark to use in place of your own tables: one of "
        f"{', '.join(classification.GLUE_TASKS)}.",
    )
    data_dir: PathName | None = option(None, "The folder with the .tsv files of --task_name.")
    language: str = option("zh", "The language of XNLI or PAWS-X.")

    def check(self) -> None:
        super().check()
        if bool(self.task_name) != bool(self.data_dir):
            raise UserError(
                "--task_name and --data_dir go together. For your own, give --train_file."
            )
        if self.task_name and self.few_shot:
            raise UserError(
                "--few_shot is for your own files. Leave out --task_name and --data_dir."
            )
        for name in _ONLY_FOR_TABLES:
            if self.task_name and name in self.given:
                raise UserError(
                    f"--{name} is for your own files. Leave out --task_name and --data_dir."
                )

    @property
    def uses_own_data(self) -> bool:
        return not self.task_name

    @property
    def wants_mean_in_cls(self) -> bool:
        return self.few_shot and self.do_train

    @property
    def held_out_share(self) -> float:
        keeps_all = self.few_shot and "dev_fraction" not in self.given
        return 0.0 if keeps_all else super().held_out_share

    def possible_actions(self) -> dict[str, bool]:
        if self.task_name:  # Its test set is large and has no labels, so it is not a default.
            return {"do_train": True, "do_eval": True, "do_predict": False}
        return super().possible_actions()

    def with_actions(self) -> Self:
        if not self.task_name:
            options = super().with_actions()
            # In `run.flags` every value counts as given.
            return options.with_defaults(dev_fraction=0.0) if self.few_shot else options
        if not (self.do_train or self.do_eval or self.do_predict):
            raise UserError("Nothing to do. Give --do_train, --do_eval or --do_predict.")
        return self
