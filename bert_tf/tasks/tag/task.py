"""The tagging task. A word's tag is read from its first piece."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.checkpoints import names
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.formats import sentences, tagging
from bert_tf.formats.columns import ColumnNames
from bert_tf.formats.sentences import Sentence, SplitText, Splitting, as_running_text, distinct_tags
from bert_tf.formats.sources import Examples, Source
from bert_tf.formats.spans import OUTSIDE, has_prefixes, marks_spans, normalized_tags
from bert_tf.objectives.objective import LossTerm
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import task
from bert_tf.tasks.bridge import FineTuningTask, Role, begun_settings
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.tag import encoding
from bert_tf.tasks.tag.encoding import Tagging, tagging_of
from bert_tf.tasks.tag.evaluation import (
    TaggerReviewer,
    score_tags,
    write_annotations,
    write_predictions,
)
from bert_tf.tasks.tag.training import TaggedDataOptions, TagOptions

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_log = get_logger(__name__)

# Training compiles kernels for each number of words, so that number comes in steps.
_WORD_STEP = 64
# Published taggers learnt from single sentences, and miss names at the far end of a long window.
_PUBLISHED_WINDOW = 128


class TagTask(FineTuningTask):
    name = method = "tag"
    title = "tagging"
    command = "run_tagging"
    summary = "Tag words: entities, parts of speech and the like."
    run_options, evaluation_options = TagOptions, TaggedDataOptions
    remembered = ("max_seq_length", "document_context", "label_column")
    head = names.Head(
        architectures=("BertForTokenClassification",),
        names=names.output_names("tagger", "tagger/", "classifier"),
        labelled=("tagger/output_weights", "tagger/output_bias"),
    )
    unused_weights = (names.POOLER,)
    by_token = True
    loss_terms = {"loss": LossTerm("word_weights", epsilon=1e-5)}

    @property
    def marks_spans(self) -> bool:
        return marks_spans(self.labels)

    @property
    def splitting(self) -> Splitting:
        return Splitting.of_settings(self.settings)

    @property
    def window_length(self) -> int:
        """That of the windows of a text past `max_seq_length`."""
        return min(
            int(self.settings.get("window_length", self.max_seq_length)), self.max_seq_length
        )

    def adopt_head(self, model: ModelSource, weights: names.Weights | None) -> None:
        """A published entity tagger gets the words that transformers would give it.

        Training here teaches only a word's first piece, so our own taggers get whole words.
        """
        super().adopt_head(model, weights)
        if "max_seq_length" not in self.settings:
            self.settings["window_length"] = _PUBLISHED_WINDOW
        if not model.head_config().get(INPUTS):
            self.settings |= {"joins_words": not self.marks_spans, "tags_unspaced_pieces": True}

    # Labelled data.

    def read(self, source: Source, role: Role, options: TaggedDataOptions) -> Examples[Sentence]:
        options = options.with_defaults(label_column=self.settings.get("label_column"))
        columns, labelled = ColumnNames.of(options), role != "test"
        examples = tagging.read_tagged(
            source,
            columns,
            labelled,
            options.encoding,
            options.offsets,
            self.layout,
            self.known_labels,
        )
        if role == "train" and (annotation := examples.items[0].annotation) and annotation.layout:
            self.settings["layout"] = annotation.layout._asdict()
        return examples

    def stratum(self, example: Sentence) -> Hashable:
        if example.annotation:
            return tuple(sorted({span.label for span in example.annotation.spans}))
        return tuple(sorted(set(example.tags)))

    def texts_of(self, example: Sentence) -> Sequence[str]:
        return (example.annotation.text if example.annotation else " ".join(example.words),)

    def settle_labels(self, data: Splits, options: Any) -> None:
        if data.train:
            self.settings |= dataclasses.asdict(self._fit_splitting(data.train.items, options))
        for_model = (self.tokenizer, self.splitting, options.widen_spans)
        data.dev = {name: sentences.with_tags(each, *for_model) for name, each in data.dev.items()}
        if data.train:
            data.train = sentences.with_tags(data.train, *for_model)
            self.labels = self._choose_tags(data.train)
        if not self.labels:
            raise UserError(
                "The model has no trained tagger. Give --train_file, or a model that has."
            )
        for examples in data.dev.values():
            found = distinct_tags(examples.items)
            if not found & set(self.labels):
                raise UserError(
                    f"{examples.source} has none of the model's tags ({name_some(self.labels)}), "
                    f"but {name_some(sorted(found))}. Check --label_column."
                )

    def _fit_splitting(self, train: Sequence[Sentence], options: TagOptions) -> Splitting:
        """Only the training data decides how words are split, as held-out spans would leak."""
        exact = [] if options.widen_spans else [s.annotation for s in train if s.annotation]
        begun = begun_settings(options.folder)
        by_pieces = not begun or Splitting.of_settings(begun).tags_unspaced_pieces
        fitted = sentences.fit_splitting(exact, self.tokenizer)
        return dataclasses.replace(fitted, tags_unspaced_pieces=by_pieces)

    def _choose_tags(self, train: Examples[Sentence]) -> tuple[str, ...]:
        """A tagger that already knows all the tags keeps its own, and with them its head."""
        found = distinct_tags(train.items)
        stored = self.earlier_model.labels(unnamed=True) if self.earlier_model else None
        if stored and found <= set(stored):
            return tuple(stored)
        if has_prefixes(found):
            spans = sorted({tag[1:] for tag in found - {OUTSIDE}})
            tags = (OUTSIDE, *(role + kind for kind in spans for role in "BI"))
        else:
            tags = tuple(sorted(found))
        if len(tags) < 2:
            raise UserError(f"{train.source} has only the tag {tags[0]}. Check --label_column.")
        _log.info("%d tags: %s.", len(tags), name_some(tags, 25))
        return tags

    def to_learn(self, examples: Sequence[Sentence]) -> Sequence[Sentence]:
        """Words of a script without spaces are also learnt as running text, as `tag` gets them."""
        if not self.splitting.tags_unspaced_pieces:
            return examples
        for_model = (self.labels, self.tokenizer, self.splitting)
        written = list(filter(None, (as_running_text(each, *for_model) for each in examples)))
        if written:
            _log.info("%d sentence(s) are also learnt as running text.", len(written))
        return [*examples, *written]

    # From examples to results.

    def encode(self, examples: Sequence[Sentence], title: str | None = None) -> Encoded:
        sequences, splits = encoding.encode_words(
            examples,
            self.labels,
            self.tokenizer,
            self.max_seq_length,
            bool(self.settings.get("document_context")),
            title,
            self.splitting,
            self.window_length,
        )
        return Encoded(examples, sequences, splits)

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertTagger

        return BertTagger(self.config, len(self.labels), dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = packing.pack(examples, shapes)
        _, positions = packing.marked_tokens(examples, batch)
        targets = examples["token_targets"][examples["token_targets"] != IGNORE_INDEX]
        size = shapes.slots(len(positions), _WORD_STEP)
        return {
            **batch,
            "word_positions": packing.in_slots(positions, size, np.int32),
            "word_tags": packing.in_slots(np.maximum(targets, 0), size, np.int32),
            "word_weights": packing.in_slots(targets >= 0, size, np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.objectives.task_outputs import tag_outputs

        return tag_outputs(model, batch, seed)

    def decode(self, example: Sentence, details: SplitText, outputs: list[Arrays]) -> Tagging:
        if not outputs:
            return Tagging((), (), details.text)
        logits = np.concatenate([window["logits"] for window in outputs])
        return tagging_of(details, logits, self.labels, self.marks_spans)

    @property
    def metric(self) -> str:
        return "eval_f1" if self.marks_spans else "eval_accuracy"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        actual = [sentence.tags for sentence in encoded.examples]
        evaluation = score_tags(encoded.examples, self._tags(predictions), self.marks_spans)
        losses = np.concatenate([window["loss"] for window in predictions.outputs])
        is_known = np.array([tag in self.labels for tags in actual for tag in tags])
        evaluation.scores["eval_loss"] = float(losses[is_known].sum() / max(is_known.sum(), 1))
        return evaluation

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        words = [[word.text for word in result.words] for result in predictions.results]
        write_predictions(folder, words, self._tags(predictions))
        write_annotations(folder, encoded.examples, predictions.results, self.layout)

    def reviewer(self) -> TaggerReviewer:
        return TaggerReviewer(self.labels)

    def _tags(self, predictions: Predictions) -> list[list[str]]:
        """Each sentence's. Tags like B-PER are in IOB2, as those that were read."""
        sentences = [[word.tag for word in result.words] for result in predictions.results]
        return [normalized_tags(tags, self.labels) for tags in sentences]

    # Inputs from users.

    def example_of(self, given: Any, name: str) -> Sentence:
        if isinstance(given, tuple | list):
            return Sentence([task.as_text(word, f"{name}: each word") for word in given])
        return Sentence([], running_text=task.as_text(given, name))

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.tag.export import TaggerExporter

        return TaggerExporter(self, runner)
