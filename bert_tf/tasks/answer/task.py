"""Question answering: the span of a context that answers a question."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.windows import check_pairs
from bert_tf.checkpoints import names
from bert_tf.formats.squad import Question
from bert_tf.objectives.objective import Tensors
from bert_tf.objectives.supervised import SpanCrossEntropy
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner, Session
from bert_tf.tasks.answer import encoding
from bert_tf.tasks.answer.encoding import Answer, Ranking, SpanRules, WindowedQuestion, WindowSizes
from bert_tf.tasks.answer.evaluation import AnswerEvaluator
from bert_tf.tasks.task import Tally, Task, as_text_or_pair

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter
    from bert_tf.layers.base import BertModel, Mode

# The original's defaults, which also hold for a model from elsewhere.
DOC_STRIDE, QUERY_LENGTH, ANSWER_LENGTH, N_BEST_SIZE = 128, 64, 30, 20
_PADDING_LOGIT = -1e9


class AnswerTask(Task):
    method, title = "answer", "question answering"
    head, unused_weights = names.READER, (names.POOLER,)
    text_fields = ("question", "context")
    objectives = (SpanCrossEntropy(),)
    output_kind = "answer"

    @property
    def room(self) -> int:
        """The tokens that the question and the context share."""
        return self.max_seq_length - self.tokenizer.vocabulary.template.special_tokens(2)

    @property
    def window_sizes(self) -> WindowSizes:
        query_length = self.settings.get("max_query_length") or max(QUERY_LENGTH, self.room // 2)
        if query_length >= self.room:  # The question must leave room for the context.
            query_length = self.room // 2
        stride = self.settings.get("doc_stride") or min(DOC_STRIDE, self.max_seq_length // 2)
        return WindowSizes(self.max_seq_length, stride, query_length)

    @property
    def span_rules(self) -> SpanRules:
        longest = self.settings.get("max_answer_length") or ANSWER_LENGTH
        return SpanRules(
            n_best_size=self.settings.get("n_best_size", N_BEST_SIZE),
            max_answer_length=min(longest, self.max_seq_length),
            version_2_with_negative=self.settings.get("version_2_with_negative", False),
            null_score_diff_threshold=self.settings.get("null_score_diff_threshold", 0.0),
        )

    def encode(self, examples: Sequence[Question], title: str | None = None) -> Encoded:
        check_pairs(self.config, self.tokenizer)
        found = encoding.encode_questions(examples, self.tokenizer, self.window_sizes, title)
        return Encoded(examples, *found)

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertReader

        return BertReader(self.config, dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Adds where each sequence's tokens lie in the packed rows: [sequences, length]."""
        batch, lengths = super().pack(examples, shapes), examples["input_mask"].sum(axis=1)
        offsets = np.arange(shapes.fixed.max_seq_length if shapes.fixed else lengths.max())
        is_token = offsets < lengths[:, None]
        positions = np.where(is_token, batch["cls_positions"][:, None] + offsets, 0)
        return batch | {
            "token_positions": positions.astype(np.int32),
            "is_token": is_token,
            "targets": examples["targets"].astype(np.int32),
        }

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns `logits` [sequences, 2, length], for the answer's start and for its end."""
        import tensorflow as tf

        from bert_tf.layers.encoder import model_inputs

        found, sides = model(model_inputs(batch), mode=mode), []
        for name in ("start_logits", "end_logits"):
            # Back to a row for each sequence, so that its softmax has its own tokens and no others.
            logits = tf.gather(tf.reshape(found[name], [-1]), batch["token_positions"])
            sides.append(tf.where(batch["is_token"], logits, _PADDING_LOGIT))
        return {"logits": tf.stack(sides, axis=1)}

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

    def evaluator(self) -> AnswerEvaluator:
        return AnswerEvaluator(self.span_rules.version_2_with_negative)

    # Inputs from users, and results for them.

    def example_of(self, given: Any, name: str) -> Question:
        texts = as_text_or_pair(given, name)
        if len(texts) == 1:
            raise UserError(f"{name} is one text, but this model takes (question, context).")
        return Question(name, texts[0], texts[1], answers=None)

    def results(
        self, runner: Runner, examples: Sequence[Question], tally: Tally | None = None
    ) -> list[Answer]:
        return [ranking.answer for ranking in super().results(runner, examples, tally)]

    def as_json(self, result: Answer) -> dict[str, Any]:
        fields = dataclasses.asdict(result)
        return {"answer": fields.pop("text"), **fields}

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.answer.export import AnswerExporter

        return AnswerExporter(self, runner, self.window_sizes, self.span_rules)
