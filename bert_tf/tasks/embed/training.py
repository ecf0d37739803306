"""The task that trains embeddings. The model that it makes is served by `EmbedTask`."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import DrawnWindows
from bert_tf.checkpoints import sentence_modules
from bert_tf.checkpoints.sentence_modules import PoolingConfig, default_prompt
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.formats.pairs import EmbeddingExample, LabelledText, PairReader, Query, ScoredPair
from bert_tf.formats.sources import Examples, Source
from bert_tf.objectives.objective import LossTerm
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.bridge import FineTuningTask, Role, begun_settings
from bert_tf.tasks.contrast.batches import ContrastBatches
from bert_tf.tasks.contrast.options import EmbedDataOptions, EmbedOptions
from bert_tf.tasks.contrast.texts import Texts
from bert_tf.tasks.embed.task import EmbedTask, pack_for_pooling
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.task import Setup
from bert_tf.training.options import begun_run

if TYPE_CHECKING:
    import tensorflow as tf


CONTRAST_LOSS = {"loss": LossTerm("batch_weight", of_whole_batch=True)}
_SCALE = 20.0
_ROWS_STEP = 4  # These runs are short, so compiling fewer shapes repays a little more padding.


class ContrastTask(FineTuningTask, EmbedTask):
    name = "embed"
    command = "run_embedding"
    summary = "Train embeddings for search or similarity."
    run_options, evaluation_options = EmbedOptions, EmbedDataOptions
    data_options = {"data": "train_file", "dev": "dev_file"}
    loss_terms = CONTRAST_LOSS

    _reader: PairReader | None = None
    _metric = ""
    _training_examples: Sequence[EmbeddingExample] = ()
    # Whether the model that training starts from was already made for embeddings.
    _is_embedder = False

    @classmethod
    def prepare(cls, options: Any, scratch: Path, start_devices: Callable[[], object]) -> Setup:
        setup = super().prepare(options, scratch, start_devices)
        if not (setup.validation and setup.train):
            return setup
        validation = setup.validation
        with_initial = dataclasses.replace(validation, initial_metrics=[validation.metric])
        return dataclasses.replace(setup, validation=with_initial)

    def start_from(self, model: ModelSource | None, options: EmbedOptions) -> EmbedOptions:
        """Any model will do. One that has a pipeline keeps it."""
        if model is None and not options.do_train:
            raise UserError(f"{options.folder} has no trained model. Give --init_checkpoint.")
        stored = model.head_config().get(INPUTS, {}) if model else {}
        self._is_embedder, pipeline = sentence_modules.SETTING in stored, PoolingConfig.of(stored)
        if self._is_embedder:
            length = EmbedTask(self.config, self.tokenizer, stored).max_seq_length
            options = options.with_defaults(max_seq_length=length)
        long_text = "whole"
        if options.do_train:
            long_text = begun_settings(options.folder).get("long_text", long_text)
        if long_text == "truncate" and (default := default_prompt(vars(pipeline))):
            # Only an early release began such a run, and it took this for a missing prompt.
            roles = {role: pipeline.prompts.get(role) or default for role in ("query", "document")}
            pipeline = dataclasses.replace(pipeline, prompts={**pipeline.prompts, **roles})
        self.use_pipeline(_as_asked(pipeline, options))
        self.settings |= {"max_seq_length": options.max_seq_length, "long_text": long_text}
        return options

    def read(
        self, source: Source, role: Role, options: EmbedDataOptions
    ) -> Examples[EmbeddingExample]:
        self._reader = self._reader or PairReader(options)
        return self._reader.read(source)

    def texts_of(self, example: EmbeddingExample) -> Sequence[str]:
        return (example.text, example.other) if isinstance(example, ScoredPair) else (example.text,)

    def stratum(self, example: EmbeddingExample) -> Hashable:
        if isinstance(example, Query):
            return 0
        return example.label if isinstance(example, LabelledText) else example.score

    def settle_labels(self, data: Splits, options: Any) -> None:
        self._training_examples = data.train.items if data.train else ()
        for examples in reversed(data.dev.values()):  # The first set picks the best model.
            texts = Texts(examples.items, whole_corpus=False)
            texts.check_scorable(examples.source)
            self._metric = texts.metric

    def whole_lengths(self, examples: Sequence[EmbeddingExample]) -> list[int]:
        if self._is_embedder:
            return []
        texts = Texts(examples, whole_corpus=False)
        return [self.tokenizer.sequence_length([text]) for text in texts.second or texts.first]

    def encode(self, examples: Sequence[Any], title: str | None = None) -> Encoded:
        """It has the windows of each distinct text, and the `Texts` as its one detail."""
        texts = Texts(examples, whole_corpus=examples is not self._training_examples)
        first = self.for_role("query") if texts.kind is Query else self
        windows, _ = first.windows([(text,) for text in texts.first], title)
        if texts.second:
            documents = [(text,) for text in texts.second]
            title = title and f"{title}, second texts"
            second, _ = self.for_role("document").windows(documents, title)
            second.example_index = [len(texts.first) + owner for owner in second.example_index]
            windows.extend(second)
        return Encoded(examples, windows.finish(), [texts])

    def batches(self, encoded: Encoded, options: EmbedOptions) -> ContrastBatches:
        batches: ContrastBatches = encoded.details[0].batches(
            DrawnWindows(**vars(encoded.sequences))
        )
        batches.check_batch_size(options.train_batch_size)
        return batches

    def fit_defaults(self, options: Any, train_size: int, dev_size: int) -> Any:
        fitted = defaults.fit_contrastive(options, self.config, train_size, self._is_embedder)
        # A run's own checkpoint is an embedding model, whatever it started from.
        begun = begun_run(options.folder).get("settings", {})
        return fitted.with_defaults(learning_rate=begun.get("learning_rate", fitted.learning_rate))

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = pack_for_pooling(examples, dataclasses.replace(shapes, rows_step=_ROWS_STEP))
        return {**batch, **contrast_targets(examples)} if shapes.for_training else batch

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.tasks.contrast import losses

        return losses.outputs(super().outputs(model, batch, seed)["vectors"], batch, _SCALE)

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        return Predictions([], runner.run(encoded.sequences, batch_size, title))

    @property
    def metric(self) -> str:
        return self._metric

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        vectors = np.concatenate([output["vectors"] for output in predictions.outputs])
        by_text = np.split(vectors, np.flatnonzero(np.diff(encoded.sequences.example_index)) + 1)
        return Evaluation(encoded.details[0].score(by_text, self.pipeline.similarity))


def contrast_targets(examples: Arrays) -> Arrays:
    return {"targets": examples["targets"], "batch_weight": np.ones(1, np.float32)}


def _as_asked(pipeline: PoolingConfig, options: EmbedOptions) -> PoolingConfig:
    if options.pooling and (pipeline.unsupported or [options.pooling] != list(pipeline.pooling)):
        pipeline = PoolingConfig(pooling=[options.pooling])
    asked = {"query": options.query_prompt, "document": options.document_prompt}
    prompts = {**pipeline.prompts, **{name: p for name, p in asked.items() if p is not None}}
    pipeline = dataclasses.replace(pipeline, prompts=prompts)
    if options.do_train:  # The losses go by cosines.
        return dataclasses.replace(pipeline, normalize=True, similarity="cosine")
    return pipeline
