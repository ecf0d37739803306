"""Tagging: a tag for each word, read from its first piece."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.checkpoints import names
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.formats.sentences import Sentence, SplitText, Splitting
from bert_tf.formats.spans import marks_spans
from bert_tf.objectives.supervised import CrossEntropy
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.tag.encoding import Tagging, encode_words, tagging_of
from bert_tf.tasks.tag.evaluation import TagEvaluator
from bert_tf.tasks.task import Task, as_text

if TYPE_CHECKING:
    from bert_tf.export.exporter import Exporter
    from bert_tf.layers.base import BertModel

# Training compiles kernels for each number of words, so that number comes in steps.
_WORD_STEP = 64
# Published taggers learnt from single sentences, and miss names at the far end of a long window.
_PUBLISHED_WINDOW = 128


class TagTask(Task):
    method, title = "tag", "tagging"
    head, unused_weights = names.TAGGER, (names.POOLER,)
    by_token, extra_inputs = True, ("word_positions",)
    objectives = (CrossEntropy(epsilon=1e-5),)
    output_kind = "single_label"

    @property
    def marks_spans(self) -> bool:
        """Whether its tags are such as B-PER, which join words into entities."""
        return marks_spans(self.labels)

    @property
    def splitting(self) -> Splitting:
        return Splitting.of_settings(self.settings)

    @property
    def window_length(self) -> int:
        """The length of the windows of a text that is longer than `max_seq_length`."""
        longest = self.max_seq_length
        return min(int(self.settings.get("window_length", longest)), longest)

    def encode(self, examples: Sequence[Sentence], title: str | None = None) -> Encoded:
        sequences, split_texts = encode_words(
            examples,
            self.labels,
            self.tokenizer,
            self.max_seq_length,
            bool(self.settings.get("document_context")),
            title,
            self.splitting,
            self.window_length,
        )
        return Encoded(examples, sequences, split_texts)

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertTagger

        return BertTagger(self.config, len(self.labels), dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Adds a position, a target and a weight for each word. An unknown tag weighs 0."""
        batch = packing.pack(examples, shapes)
        _, positions = packing.marked_tokens(examples, batch)
        targets = examples["token_targets"][examples["token_targets"] != IGNORE_INDEX]
        size = shapes.slots(len(positions), _WORD_STEP)
        return {
            **batch,
            "word_positions": packing.in_slots(positions, size, np.int32),
            "targets": packing.in_slots(np.maximum(targets, 0), size, np.int32),
            "weights": packing.in_slots(targets >= 0, size, np.float32),
        }

    def decode(self, example: Sentence, details: SplitText, outputs: list[Arrays]) -> Tagging:
        if not outputs:
            return Tagging((), (), details.text)
        logits = np.concatenate([window["logits"] for window in outputs])
        return tagging_of(details, logits, self.labels, self.marks_spans)

    def evaluator(self) -> TagEvaluator:
        return TagEvaluator(self.labels, self.layout)

    def example_of(self, given: Any, name: str) -> Sentence:
        """Takes a text, or a list of its words."""
        if isinstance(given, tuple | list):
            return Sentence([as_text(word, f"{name}: each word") for word in given])
        return Sentence([], running_text=as_text(given, name))

    def with_head(self, model: ModelSource, weights: names.Weights | None) -> Self:
        """Takes the tags. A published entity tagger gets the words that transformers would give it.

        Training here teaches only a word's first piece, so our own taggers get whole words.
        """
        task = super().with_head(model, weights)
        if "max_seq_length" not in self.settings:
            task = task.with_settings(window_length=_PUBLISHED_WINDOW)
        if not model.head_config().get(INPUTS):
            task = task.with_settings(joins_words=not task.marks_spans, tags_unspaced_pieces=True)
        return task

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.tag.export import TagExporter

        return TagExporter(self, runner, self.splitting, self.window_length)
