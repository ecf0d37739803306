"""The question-answering task."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing, windows
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import Sequences
from bert_tf.checkpoints import names
from bert_tf.formats import squad
from bert_tf.formats.sources import Examples, Source
from bert_tf.formats.squad import Question, without_answers
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner, Session
from bert_tf.tasks import splits, task
from bert_tf.tasks.answer import encoding, evaluation
from bert_tf.tasks.answer.encoding import Answer, Ranking, SpanRules, WindowedQuestion, WindowSizes
from bert_tf.tasks.answer.training import (
    USUAL_ANSWER_LENGTH,
    USUAL_QUERY_LENGTH,
    USUAL_STRIDE,
    AnswerOptions,
)
from bert_tf.tasks.bridge import FineTuningTask, Role
from bert_tf.tasks.options import LabelledDataOptions
from bert_tf.tasks.splits import Splits

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_log = get_logger(__name__)


class AnswerTask(FineTuningTask):
    name = method = "answer"
    title = "question answering"
    command = "run_squad"
    summary = "Answer questions about a text."
    run_options = AnswerOptions
    data_options = {**FineTuningTask.data_options, "test": "predict_file"}
    remembered = (
        "max_seq_length",
        "doc_stride",
        "max_query_length",
        "n_best_size",
        "max_answer_length",
        "version_2_with_negative",
        "null_score_diff_threshold",
    )
    text_fields = ("question", "context")
    head = names.Head(
        architectures=("BertForQuestionAnswering",),
        names=names.output_names("span", "cls/squad/", "qa_outputs"),
    )
    unused_weights = (names.POOLER,)
    metric = "eval_f1"

    def _setting(self, name: str) -> Any:
        """A model from elsewhere has the defaults of `run_squad`."""
        return self.settings.get(name, getattr(AnswerOptions, name))

    def _room(self, max_seq_length: int) -> int:
        """The tokens that the question and the context share."""
        return max_seq_length - self.tokenizer.vocabulary.template.special_tokens(2)

    @property
    def window_sizes(self) -> WindowSizes:
        length, room = self.max_seq_length, self._room(self.max_seq_length)
        query_length = self._setting("max_query_length") or max(USUAL_QUERY_LENGTH, room // 2)
        if query_length >= room:  # The question must leave room for the context.
            query_length = room // 2
        stride = self._setting("doc_stride") or min(USUAL_STRIDE, length // 2)
        return WindowSizes(length, stride, query_length)

    @property
    def span_rules(self) -> SpanRules:
        longest = self._setting("max_answer_length") or USUAL_ANSWER_LENGTH
        return SpanRules(
            n_best_size=self._setting("n_best_size"),
            max_answer_length=min(longest, self.max_seq_length),
            version_2_with_negative=self._setting("version_2_with_negative"),
            null_score_diff_threshold=self._setting("null_score_diff_threshold"),
        )

    # Labelled data.

    def read_splits(self, options: AnswerOptions, stored: Mapping[str, Any]) -> Splits:
        """Without a dev file, the questions to predict are scored if they have answers."""
        query_length = options.max_query_length or 1
        if self._room(options.max_seq_length) <= query_length:
            raise UserError(
                f"--max_seq_length={options.max_seq_length} leaves no room for the context beside "
                f"--max_query_length={query_length}. Raise the one or lower the other."
            )
        data = super().read_splits(options, stored)
        if options.evaluates and not data.dev:
            test = data.test.get("")
            data.dev[""] = test or self.read(
                splits.one_source(options, "predict_file"), "dev", options
            )
        elif test := data.test.get(""):
            unanswered = without_answers(test.items)
            if not unanswered and not data.dev:
                data.dev[""] = test
            elif 0 < len(unanswered) < len(test):
                _log.warning("%s is not scored: %s has no answer.", test.source, unanswered[0])
        return data

    def read(self, source: Source, role: Role, options: LabelledDataOptions) -> Examples[Question]:
        with_negative = self.span_rules.version_2_with_negative
        return squad.read_questions(source, role == "train", with_negative, options.encoding)

    def stratum(self, example: Question) -> Hashable:
        return bool(example.answers)

    def texts_of(self, example: Question) -> Sequence[str]:
        return example.text, example.context

    def settle_labels(self, data: Splits, options: Any) -> None:
        for examples in data.dev.values():
            if unanswered := without_answers(examples.items):
                raise UserError(
                    f"{examples.source} cannot be scored: {name_some(unanswered)} has no answer."
                )

    def batches(self, encoded: Encoded, options: AnswerOptions) -> Sequences:
        """Fits `max_answer_length` to the answers, or the model could not give what it learns."""
        first, last = encoded.sequences.targets.T
        if options.max_answer_length is None and first.any():
            needed = int(np.percentile((last - first + 1)[first > 0], 99, method="higher"))
            self.settings["max_answer_length"] = max(needed, USUAL_ANSWER_LENGTH)
        return encoded.sequences

    # From examples to results.

    def encode(self, examples: Sequence[Question], title: str | None = None) -> Encoded:
        windows.check_pairs(self.config, self.tokenizer)
        sequences, windowed = encoding.encode_questions(
            examples, self.tokenizer, self.window_sizes, title
        )
        return Encoded(examples, sequences, windowed)

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertReader

        return BertReader(self.config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch, lengths = packing.pack(examples, shapes), examples["input_mask"].sum(axis=1)
        places = np.arange(shapes.fixed.max_seq_length if shapes.fixed else lengths.max())
        is_token = places < lengths[:, None]
        positions = np.where(is_token, batch["cls_positions"][:, None] + places, 0)
        return {
            **batch,
            "token_positions": positions.astype(np.int32),
            "is_token": is_token,
            "targets": examples["targets"].astype(np.int32),
            "example_weights": np.ones(len(lengths), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.objectives.task_outputs import answer_outputs

        return answer_outputs(model, batch, seed)

    def outputs_of_export(self, session: Session, examples: Arrays) -> Arrays:
        sides = session.run(examples, ["start_logits", "end_logits"])
        return {"logits": np.stack(list(sides.values()), axis=1)}

    def decode(
        self, example: Question, details: WindowedQuestion, outputs: list[Arrays]
    ) -> Ranking:
        logits = [
            output["logits"][0, :, : window.sequence_length]
            for output, window in zip(outputs, details.windows, strict=True)
        ]
        return encoding.rank_answers(example.context, details, logits, self.span_rules)

    def results(self, runner: Runner, examples: Sequence[Question]) -> list[Answer]:
        return [ranking.answer for ranking in super().results(runner, examples)]

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        answers = [ranking.answer.text for ranking in predictions.results]
        return Evaluation(evaluation.score_answers(encoded.examples, answers))

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        ids = (question.id for question in encoded.examples)
        by_id = dict(zip(ids, predictions.results, strict=True))
        evaluation.write_predictions(folder, by_id, self.span_rules.version_2_with_negative)

    # Inputs from users, and results for them.

    def is_one_input(self, given: Any) -> bool:
        return task.is_text_or_pair(given)

    def example_of(self, given: Any, name: str) -> Question:
        texts = task.as_text_or_pair(given, name)
        if len(texts) == 1:
            raise UserError(f"{name} is one text, but this model takes (question, context).")
        return Question(name, texts[0], texts[1], answers=None)

    def as_json(self, result: Answer) -> dict[str, Any]:
        fields = dataclasses.asdict(result)
        return {"answer": fields.pop("text"), **fields}

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.answer.export import ReaderExporter

        return ReaderExporter(self, runner)
