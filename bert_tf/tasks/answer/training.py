"""The options of `run_squad`."""

import dataclasses
from typing import ClassVar

from bert_tf.base.options import PathName, option
from bert_tf.formats.sources import Rows, data_option
from bert_tf.tasks.options import FineTuningOptions, length_option

# The original's defaults.
USUAL_STRIDE, USUAL_QUERY_LENGTH, USUAL_ANSWER_LENGTH = 128, 64, 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerOptions(FineTuningOptions):
    test_option: ClassVar[str] = "predict_file"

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
        f"{USUAL_STRIDE}, or half of a shorter --max_seq_length, so that windows overlap.",
        minimum=1,
    )
    max_query_length: int | None = option(
        None,
        "The most tokens of a question that are read. By default it is half of a sequence, or "
        f"{USUAL_QUERY_LENGTH} if that is more.",
        minimum=1,
    )
    n_best_size: int = option(20, "The number of starts, ends and answers to consider.", 1)
    max_answer_length: int | None = option(
        None,
        f"The most tokens in an answer. By default it is {USUAL_ANSWER_LENGTH}, or more if over 1% "
        "of the training answers need more.",
        minimum=1,
    )
    version_2_with_negative: bool = option(False, "Some questions have no answer, as in SQuAD 2.0.")
    null_score_diff_threshold: float = option(
        0.0, "Give no answer if that scores more than this above the best span."
    )
    verbose_logging: bool = option(False, "Has no effect: all warnings are shown.")

    @property
    def may_score_test_data(self) -> bool:
        return bool(self.predict_file)
