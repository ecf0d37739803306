"""The options of `distill`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from bert_tf.config import BertConfig
from bert_tf.data.rows import Rows, data_option
from bert_tf.data.text_windows import LongText
from bert_tf.data.unlabelled import InputFormat
from bert_tf.errors import UserError
from bert_tf.options import REQUIRED, PathName, Patterns, internal, option
from bert_tf.tasks.fine_tuning.any_data import AnyDataOptions
from bert_tf.tasks.fine_tuning.options import HoldOutOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillOptions(AnyDataOptions, HoldOutOptions):
    teacher: PathName = option(
        REQUIRED, "The trained classifier, tagger, reader or embedding model to learn from."
    )
    student_layers: str | int | Sequence[int] | None = option(
        None,
        "The student starts as so many of the teacher's lowest layers, or as those in a list such "
        "as 0,5,11. By default it gets the lowest quarter.",
    )
    student: PathName | None = option(
        None, "Or the student starts as this pre-trained model, which has the teacher's vocabulary."
    )
    train_file: PathName | Rows | None = data_option(
        "train_file", "Labelled examples, as the teacher's task reads them, to learn from."
    )
    unlabelled_file: Patterns | Rows | None = data_option(
        "unlabelled_file",
        "More texts to learn from, as predict reads them. Join several with commas.",
    )
    input_format: InputFormat = option(
        "auto", "The layout of --unlabelled_file. auto goes by the file's name and its first line."
    )
    long_text: LongText | None = option(
        None,
        "What to classify or embed of a text that is too long. By default it is the teacher's.",
    )
    max_seq_length: int = option(
        512, "The most tokens in a sequence. By default it is the teacher's.", minimum=1
    )
    temperature: float = option(
        2.0, "Both models' logits are divided by it, so that unlikely labels teach too.", 0.01
    )

    # The layers that `student_layers` stands for.
    kept_layers: Sequence[int] = internal(())
    # The teacher and the student settle these, or they have no meaning here.
    init_checkpoint: Any = internal(None)
    bert_config_file: Any = internal(None)
    bert_size: Any = internal(None)
    vocab_file: Any = internal(None)
    do_lower_case: Any = internal(None)
    strip_accents: Any = internal(None)
    normalize_nfc: Any = internal(None)
    add_tokens: Any = internal(None)
    max_position_embeddings: Any = internal(None)
    max_train_examples: Any = internal(None)
    test_file: Any = internal(None)
    do_train: bool = internal(True)
    do_eval: bool = internal(False)
    do_predict: bool = internal(False)
    defaults: Any = internal("fitted")

    def check(self) -> None:
        super().check()
        if self.student and self.student_layers is not None:
            raise UserError("Give --student or --student_layers, not both.")
        if not (self.train_file or self.unlabelled_file):
            raise UserError("The student needs texts. Give --train_file or --unlabelled_file.")
        if self.eval_every_steps and not (self.dev_file or self.held_out_share):
            raise UserError("--eval_every_steps needs --dev_file.")

    def with_actions(self) -> Self:
        return self.replace(do_eval=bool(self.dev_file or self.held_out_share))

    def adapted(self, config: BertConfig, has_weights: bool) -> BertConfig:
        layers = len(self.kept_layers) or config.num_hidden_layers
        return dataclasses.replace(super().adapted(config, has_weights), num_hidden_layers=layers)
