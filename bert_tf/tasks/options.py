"""The options of every fine-tuning command, and what it does when none of them says."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName, Patterns, internal, option
from bert_tf.formats.columns import Column
from bert_tf.formats.sources import Rows, data_option
from bert_tf.formats.spans import Offsets, offsets_option
from bert_tf.formats.table import TableOptions
from bert_tf.runtime.runner import GPU_BATCH_SIZE, TOKENS_AN_EXAMPLE, USUAL_BATCH_SIZE
from bert_tf.tasks.task import TrainableTask
from bert_tf.training.options import EvaluationOptions, RunOptions, begun_run

_log = get_logger(__name__)


def length_option(default: int) -> Any:
    return option(
        default,
        "The most tokens in a sequence. Padding costs nothing. Without --do_train, the default is "
        "the length that the model was trained with.",
        minimum=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledDataOptions(EvaluationOptions, EncodingOptions):
    """How labelled examples are read and scored. A task may add its own options."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningOptions(RunOptions, LabelledDataOptions):
    # The name of the option that gives the examples to predict.
    test_option: ClassVar[str]

    train_file: PathName | Rows | None = data_option("data", "The labelled examples to train on.")
    dev_file: Patterns | Rows | None = data_option(
        "dev", "Labelled files to score, each by itself. Join several with commas."
    )
    max_train_examples: int | None = option(
        None, "Train on a seeded, stratified sample of this size.", 1
    )
    max_seq_length: int = length_option(128)
    num_train_epochs: float = option(
        3.0, "The number of passes over the training data.", 0, 1_000_000
    )
    num_train_steps: int | None = option(
        None, "The number of updates in all. It overrides --num_train_epochs.", 1
    )
    warmup_proportion: float = option(0.1, "The share of steps over which the rate rises.", 0, 1)
    do_predict: bool = option(False, "Predict, and write the predictions.")
    predict_batch_size: int = option(
        USUAL_BATCH_SIZE,
        f"A batch to predict holds as many tokens as so many examples of {TOKENS_AN_EXAMPLE}. On a "
        f"GPU the default is {GPU_BATCH_SIZE}.",
        minimum=1,
    )
    # How examples are held out and sampled. `as_begun` settles both.
    split_seed: int = internal(0)
    splits_by_text: bool = internal(True)

    def as_begun(self) -> Self:
        """A run goes on with the split that it began with, even that of an early release."""
        begun = begun_run(self.folder).get("settings", {}) if self.do_train else {}
        return self.replace(
            split_seed=begun.get("split_seed", begun.get("random_seed", self.random_seed)),
            splits_by_text=begun.get("splits_by_text", not begun),
        )

    @property
    def test_data(self) -> PathName | Rows | None:
        data: PathName | Rows | None = getattr(self, self.test_option)
        return data

    @property
    def held_out_share(self) -> float:
        """The share of the training file that stands in for a dev file."""
        return 0.0

    @property
    def may_score_test_data(self) -> bool:
        return False

    @property
    def uses_own_data(self) -> bool:
        """Whether the defaults may be fitted. The original's tasks keep the original's."""
        return False

    def steps_for(self, train_size: int) -> int:
        if not (self.num_train_steps or self.num_train_epochs):
            raise UserError("--num_train_epochs must be above 0. To only score, give --do_eval.")
        by_epochs = int(train_size / self.train_batch_size * self.num_train_epochs)
        return self.num_train_steps or max(by_epochs, 1)

    def possible_actions(self) -> dict[str, bool]:
        return {
            "do_train": bool(self.train_file),
            "do_eval": bool(self.dev_file or self.held_out_share),
            "do_predict": bool(self.test_data),
        }

    def with_actions(self) -> Self:
        """With none of --do_train, --do_eval and --do_predict, the files say what to do."""
        options, possible = self, self.possible_actions()
        if not any(getattr(options, action) for action in possible):
            options = options.with_defaults(**possible)
        if options.do_train and options.held_out_share:
            options = options.with_defaults(do_eval=True)  # What is held out gets its score.
        options._check_actions()
        return options

    def _check_actions(self) -> None:
        possible, test_flag = self.possible_actions(), f"--{self.test_option}"
        possible["do_eval"] |= self.may_score_test_data
        if not any(getattr(self, action) for action in possible):
            raise UserError(f"Nothing to do. Give --train_file, --dev_file or {test_flag}.")
        needed = {"do_train": "--train_file", "do_eval": "--dev_file", "do_predict": test_flag}
        for action, flag in needed.items():
            if getattr(self, action) and not possible[action]:
                raise UserError(f"--{action} needs {flag}.")
        if self.eval_every_steps and not possible["do_eval"]:
            raise UserError("--eval_every_steps needs --dev_file.")
        if self.dev_file and not (self.do_eval or self.eval_every_steps):
            _log.warning("--dev_file has no effect without --do_eval.")
        if self.test_data and not (self.do_predict or (self.may_score_test_data and self.do_eval)):
            _log.warning("%s is not predicted without --do_predict.", test_flag)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HoldOutOptions(FineTuningOptions):
    """For a task that holds out part of its training file when it gets no dev file."""

    test_option: ClassVar[str] = "test_file"

    test_file: PathName | Rows | None = data_option(
        "test", "The examples to predict. Any labels among them are passed over."
    )
    dev_fraction: float = option(
        0.1, "The share of --train_file to hold out when there is no --dev_file.", 0, 0.9
    )
    defaults: Literal["fitted", "original"] | None = option(
        None,
        "For your own data it is fitted: the rate, bias correction, epochs, batch, length and "
        "evaluations that you do not give are chosen for the model and the data. With original, "
        "they are the defaults shown here.",
    )

    @property
    def uses_own_data(self) -> bool:
        return True

    @property
    def held_out_share(self) -> float:
        return self.dev_fraction if self.train_file and not self.dev_file else 0.0


# JOINED: Options for reading the labelled data of a model whose task is not known until it is
# loaded.


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyDataOptions(TableOptions, LabelledDataOptions):
    text_column: Column | None = option(
        None, "The text's column or field, by name or by number from 0. By default it is inferred."
    )
    text_pair_column: Column | None = option(None, "The second text's column, for pairs of texts.")
    label_column: Column | Sequence[Column] | None = option(
        None, "The label's column or field, or several of 0s and 1s. By default it is inferred."
    )
    offsets: Offsets = offsets_option()
    widen_spans: bool = option(False, "Widen a tagger's character spans to whole words.")

    def for_task(self, task: TrainableTask, others: Sequence[str] = ()) -> dict[str, Any]:
        """Those that were given and that the task takes. `others` may also serve another file."""
        known, arguments = task.evaluation_options.describe(), {}
        for name, each in AnyDataOptions.describe().items():
            value = getattr(self, name)
            if name in self.given and name in known:
                arguments[name] = value
            elif value != each.default and name not in others:
                raise UserError(f"--{name} does not apply to the data of a model for {task.title}.")
        return arguments
