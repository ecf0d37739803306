"""The options that all fine-tuning commands share, and what a run does when none of them says."""

import dataclasses
from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, Patterns, group, internal, option
from bert_tf.formats.classification import LabelledTableOptions
from bert_tf.formats.sources import Rows, data_option
from bert_tf.formats.spans import Offsets, offsets_option
from bert_tf.runtime.runner import GPU_BATCH_SIZE, TOKENS_AN_EXAMPLE, USUAL_BATCH_SIZE
from bert_tf.training.options import EvaluationOptions, RunOptions
from bert_tf.training.run_folder import RunState, stored_state

_log = get_logger(__name__)


def length_option(default: int) -> Any:
    return option(
        default,
        "The most tokens in a sequence. Shorter ones are packed, so a high limit does not slow "
        "them. Without --do_train, the default is the length that the model was trained with.",
        minimum=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningOptions(RunOptions):
    """A fine-tuning run's files, and how long it trains on them."""

    # The flag that gives the examples to predict.
    test_flag: ClassVar[str] = "test_file"

    train_file: PathName | Rows | None = data_option("data", "The labelled examples to train on.")
    dev_file: Patterns | Rows | None = data_option(
        "dev", "Labelled files to score, each by itself. Join several with commas."
    )
    test_file: PathName | Rows | None = data_option(
        "test", "The examples to predict. Any labels among them are ignored."
    )
    dev_fraction: float = option(
        0.1, "The share of --train_file to hold out when there is no --dev_file.", 0, 0.9
    )
    max_train_examples: int | None = option(
        None, "Train on a seeded, stratified sample of this size.", 1
    )
    defaults: Literal["fitted", "original"] | None = option(
        None,
        "With fitted, the default for your own data, the learning rate, bias correction, epochs, "
        "batch size, length and evaluations that you do not give are chosen for the model and the "
        "data. With original, they are the defaults shown here.",
    )
    max_seq_length: int = length_option(128)
    num_train_epochs: float = option(
        3.0, "The number of passes over the training data.", 0, 1_000_000
    )
    num_train_steps: int | None = option(
        None, "The number of updates in all. It overrides --num_train_epochs.", 1
    )
    warmup_proportion: float = option(
        0.1, "The share of steps over which the learning rate rises.", 0, 1
    )
    do_predict: bool = option(False, "Predict, and write the predictions.")
    predict_batch_size: int = option(
        USUAL_BATCH_SIZE,
        f"A batch to predict holds up to this many times {TOKENS_AN_EXAMPLE} tokens. On a GPU the "
        f"default is {GPU_BATCH_SIZE}.",
        minimum=1,
    )
    # How labelled data is read and scored. A task declares it again, with its own subclass.
    data: EvaluationOptions = group(EvaluationOptions)
    # How examples are held out and sampled. `as_begun` settles both.
    split_seed: int = internal(0)
    splits_by_text: bool = internal(True)

    def begun_run(self) -> RunState | None:
        """Reads the state of the run that this one resumes, if it does."""
        return stored_state(self.folder) if self.do_train else None

    def begun_settings(self) -> dict[str, Any]:
        """Reads the task's settings in the run that this one resumes. They go on as they began."""
        return dict(begun.task_settings) if (begun := self.begun_run()) else {}

    def as_begun(self) -> Self:
        """Settles the split: a resumed run keeps the one that it began with."""
        if not (begun := self.begun_run()):
            return self.replace(split_seed=self.random_seed)
        return self.replace(**{n: begun.settings[n] for n in ("split_seed", "splits_by_text")})

    @property
    def test_data(self) -> PathName | Rows | None:
        return self.test_file

    @property
    def held_out_share(self) -> float:
        """The share of the training file that stands in for a dev file."""
        return self.dev_fraction if self.train_file and not self.dev_file else 0.0

    @property
    def may_score_test_data(self) -> bool:
        return False

    @property
    def uses_own_data(self) -> bool:
        """Whether the defaults may be fitted. The original's benchmarks keep the original's."""
        return True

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
        """Settles --do_train, --do_eval and --do_predict. With none, the files say what to do."""
        options = self
        if not (self.do_train or self.do_eval or self.do_predict):
            options = options.with_defaults(**self.possible_actions())
        if options.do_train and options.held_out_share:
            options = options.with_defaults(do_eval=True)  # What is held out gets its score.
        options._check_actions()
        return options

    def _check_actions(self) -> None:
        possible, test_flag = self.possible_actions(), f"--{self.test_flag}"
        possible["do_eval"] |= self.may_score_test_data
        if not (self.do_train or self.do_eval or self.do_predict):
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
class PairTrainingOptions(FineTuningOptions):
    """How the parts of a search learn from queries."""

    hard_negatives: int | None = option(
        None,
        "Add this many negatives to each query, from the texts that share most words with it, "
        "leaving out likely true answers. By default a reranker's queries get 4 if they have none.",
        0,
        1000,
    )
    # `predict` and `search` use the trained model.
    test_file: None = internal(None)
    do_predict: bool = internal(False)
    predict_batch_size: int = internal(1)

    def possible_actions(self) -> dict[str, bool]:
        if not (self.train_file or self.dev_file):
            raise UserError("Nothing to do. Give --train_file or --dev_file.")
        return super().possible_actions()


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyDataOptions(EvaluationOptions):
    """How to read labelled data, for a model whose task is not known until it is loaded."""

    reading: LabelledTableOptions = group(LabelledTableOptions)
    offsets: Offsets = offsets_option()
    widen_spans: bool = option(False, "Widen a tagger's character spans to whole words.")

    def for_task(
        self, taken: type[Options], title: str, others: Collection[str] = ()
    ) -> dict[str, Any]:
        """Returns the given values that a task's `evaluation_options` take, and refuses the rest.

        The flags in `others` are not refused, since they also describe another file.
        """
        values, flags = self.values(), AnyDataOptions.describe()
        arguments = {name: v for name, v in self.arguments(taken).items() if name in flags}
        for name, flag in flags.items():
            if name not in {*arguments, *others} and values[name] != flag.default:
                raise UserError(f"--{name} does not apply to the data of a model for {title}.")
        return arguments
