"""The options of `run_squad`."""

import dataclasses
from typing import ClassVar

from bert_tf.data.rows import Rows, data_option
from bert_tf.options import PathName, option
from bert_tf.tasks.fine_tuning.options import FineTuningOptions, length_option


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
    doc_stride: int = option(
        128, "The number of tokens from one window of the context to the next.", 1
    )
    max_query_length: int = option(64, "The most tokens of a question that are read.", 1)
    n_best_size: int = option(20, "The number of starts, ends and answers to consider.", 1)
    max_answer_length: int = option(30, "The most tokens in an answer.", 1)
    version_2_with_negative: bool = option(False, "Some questions have no answer, as in SQuAD 2.0.")
    null_score_diff_threshold: float = option(
        0.0, "Give no answer if that scores more than this above the best span."
    )
    verbose_logging: bool = option(False, "Has no effect: all warnings are shown.")

    @property
    def may_score_test_data(self) -> bool:
        return bool(self.predict_file)
