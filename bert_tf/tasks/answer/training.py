"""`run_squad`: trains a reader on questions whose answers are spans of their contexts."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import ClassVar

import numpy as np

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName, group, internal, option
from bert_tf.formats.sources import Rows, data_option, one_source
from bert_tf.formats.squad import Question, read_questions, without_answers
from bert_tf.tasks.answer.evaluation import AnswerEvaluator
from bert_tf.tasks.answer.task import (
    ANSWER_LENGTH,
    DOC_STRIDE,
    N_BEST_SIZE,
    QUERY_LENGTH,
    AnswerTask,
    Rules,
)
from bert_tf.tasks.options import FineTuningOptions, length_option
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet
from bert_tf.training.options import EvaluationOptions

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerDataOptions(EvaluationOptions):
    """How questions are read and scored."""

    reading: EncodingOptions = group(EncodingOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerOptions(FineTuningOptions):
    """How a context is cut into windows, and how an answer is chosen."""

    test_flag: ClassVar[str] = "predict_file"

    train_file: PathName | Rows | None = data_option(
        "data", "Questions with their answers, in SQuAD's JSON layout."
    )
    predict_file: PathName | Rows | None = data_option(
        "test", "The questions to answer. If they come with answers, they are scored too."
    )
    max_seq_length: int = length_option(384)
    doc_stride: int | None = option(
        None,
        "The number of tokens from one window of the context to the next. By default it is "
        f"{DOC_STRIDE}, or half of a shorter --max_seq_length, so that windows overlap.",
        minimum=1,
    )
    max_query_length: int | None = option(
        None,
        "The most tokens of a question that are read. By default it is half of a sequence, or "
        f"{QUERY_LENGTH} if that is more.",
        minimum=1,
    )
    n_best_size: int = option(N_BEST_SIZE, "The number of starts, ends and answers to consider.", 1)
    max_answer_length: int | None = option(
        None,
        f"The most tokens in an answer. By default it is {ANSWER_LENGTH}, or more if over 1% "
        "of the training answers need more.",
        minimum=1,
    )
    version_2_with_negative: bool = option(False, "Some questions have no answer, as in SQuAD 2.0.")
    null_score_diff_threshold: float = option(
        0.0,
        "With --version_2_with_negative, a question gets no answer if the score for none beats "
        "the best span's by more than this. Higher values give more answers.",
    )
    data: AnswerDataOptions = group(AnswerDataOptions)
    # As in the original, nothing is held out and no default is fitted.
    test_file: None = internal(None)
    dev_fraction: float = internal(0.0)
    defaults: None = internal(None)

    @property
    def uses_own_data(self) -> bool:
        return False

    @property
    def test_data(self) -> PathName | Rows | None:
        return self.predict_file

    @property
    def may_score_test_data(self) -> bool:
        return bool(self.predict_file)


class AnswerTraining(FineTuning[AnswerTask, AnswerOptions, AnswerDataOptions]):
    """Trains as the original does: nothing is held out, and its defaults stay."""

    task_class, run_options, evaluation_options = AnswerTask, AnswerOptions, AnswerDataOptions
    name, command = "answer", "run_squad"
    summary = "Answer questions about a text."
    evaluator, exporter = AnswerEvaluator, "bert_tf.tasks.answer.export:AnswerExporter"
    data_flags = {**FineTuning.data_flags, "test": "predict_file"}
    remembered = ("max_seq_length", *Rules._fields)

    def read_splits(self, task: AnswerTask, options: AnswerOptions) -> tuple[AnswerTask, Splits]:
        """Reads a run's files. Without a dev file, questions to predict are scored if they can."""
        if task.room <= (query_length := options.max_query_length or 1):
            raise UserError(
                f"--max_seq_length={options.max_seq_length} leaves no room for the context beside "
                f"--max_query_length={query_length}. Raise the one or lower the other."
            )
        sources = Sources.of(options)
        if options.evaluates and options.predict_file and not (sources.dev or sources.test):
            sources = Sources(sources.train, {"": one_source(options.predict_file, "predict_file")})
        task, data = self.read(task, sources, options.data)
        if test := data.test.get(""):
            unanswered = without_answers(test.items)
            if not data.dev and (options.evaluates or not unanswered):
                return task, data.replace(dev={"": test})
            if 0 < len(unanswered) < len(test):
                _log.warning("%s is not scored: %s has no answer.", test.source, unanswered[0])
        return task, data

    def read(
        self, task: AnswerTask, sources: Sources, options: AnswerDataOptions
    ) -> tuple[AnswerTask, Splits]:
        with_negative, encoding = task.rules.version_2_with_negative, options.reading.encoding
        return task, sources.read(
            lambda source, role: read_questions(source, role == "train", with_negative, encoding)
        )

    def texts_of(self, example: Question) -> Sequence[str]:
        return example.text, example.context

    def stratum(self, example: Question) -> Hashable:
        return bool(example.answers)

    def prepare_dev(
        self, task: AnswerTask, data: Splits, options: AnswerDataOptions
    ) -> tuple[AnswerTask, Splits]:
        for examples in data.dev.values():
            if unanswered := without_answers(examples.items):
                raise UserError(
                    f"{examples.source} cannot be scored: {name_some(unanswered)} has no answer."
                )
        return task, data

    def training_set(
        self, task: AnswerTask, examples: Sequence[Question], title: str, options: AnswerOptions
    ) -> tuple[AnswerTask, TrainingSet]:
        """Also fits `max_answer_length` to the answers, so that the model can give them."""
        sequences = task.encode(examples, title).sequences
        first, last = sequences.targets.T
        if options.max_answer_length is None and first.any():
            needed = int(np.percentile((last - first + 1)[first > 0], 99, method="higher"))
            task = task.with_settings(max_answer_length=max(needed, ANSWER_LENGTH))
        return task, TrainingSet(sequences, task.objectives)
