"""Trains embeddings by contrast: on queries and their answers, scored pairs or labelled texts."""

import abc
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.options import group, option
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import DrawnWindows, Sequences
from bert_tf.checkpoints import sentence_modules
from bert_tf.checkpoints.sentence_modules import PoolingConfig, default_prompt
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.formats import pairs
from bert_tf.formats.pairs import EmbeddingExample, LabelledText, Query, ScoredPair
from bert_tf.objectives import contrastive
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Evaluator, compute_metric
from bert_tf.retrieval import negatives, ranking
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.options import PairTrainingOptions
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet
from bert_tf.training.options import EvaluationOptions

_ROWS_STEP = 4  # These runs are short, so compiling fewer shapes repays a little more padding.


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedDataOptions(EvaluationOptions):
    """How to read and score texts that belong together."""

    reading: pairs.PairOptions = group(pairs.PairOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedOptions(PairTrainingOptions):
    """How the embedding model pools its tokens, and what it puts before a text."""

    pooling: Literal["mean", "cls"] | None = option(
        None,
        "How a text's tokens become one vector. By default as the model has it, or else mean.",
        tag="learning",
    )
    query_prompt: str | None = option(
        None, "A text to put before each query, saved with the model. By default the model's own."
    )
    document_prompt: str | None = option(
        None, "A text to put before each document, saved with the model. By default its own."
    )
    data: EmbedDataOptions = group(EmbedDataOptions)

    def applied_to(self, pooling: PoolingConfig) -> PoolingConfig:
        """Returns a model's pooling with the changes that this run makes."""
        if self.pooling and (pooling.unsupported or [self.pooling] != list(pooling.pooling)):
            pooling = PoolingConfig(pooling=[self.pooling])
        asked = {"query": self.query_prompt, "document": self.document_prompt}
        prompts = {**pooling.prompts, **{name: p for name, p in asked.items() if p is not None}}
        pooling = dataclasses.replace(pooling, prompts=prompts)
        if self.do_train:  # The losses go by cosines.
            return dataclasses.replace(pooling, normalize=True, similarity="cosine")
        return pooling


@dataclasses.dataclass(frozen=True, eq=False)
class PairsTask(EmbedTask):
    """Embeds the texts of labelled examples, to train on them or to score a model."""

    metric: str = ""
    # Whether the model that training starts from was already made for embeddings.
    starts_as_embedder: bool = False

    is_fine_tuned = True

    @classmethod
    def of(cls, task: EmbedTask) -> Self:
        return task if isinstance(task, cls) else cls(task.config, task.tokenizer, task.settings)

    def encode(self, examples: Sequence[Any], title: str | None = None) -> Encoded:
        """Encodes each distinct text once, with any corpus whole. The one detail is the texts."""
        texts = _texts_of(examples, whole_corpus=True)
        return Encoded(examples, self.encode_texts(texts, title), [texts])

    def encode_texts(self, texts: "_Texts", title: str | None) -> Sequences:
        """Makes the windows of each text. Queries and documents each get their own prompt."""
        first = self.for_role("query") if isinstance(texts, _Queries) else self
        windows, _ = first.windows([(text,) for text in texts.first], title)
        if documents := [(text,) for text in texts.second]:
            title = title and f"{title}, second texts"
            second, _ = self.for_role("document").windows(documents, title)
            second.example_index = [len(texts.first) + index for index in second.example_index]
            windows.extend(second)
        return windows.finish()

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return super().pack(examples, dataclasses.replace(shapes, rows_step=_ROWS_STEP))

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        return Predictions([], runner.run(encoded.sequences, batch_size, title))


class _VectorEvaluator(Evaluator[PairsTask]):
    @property
    def metric(self) -> str:
        return self.task.metric

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        vectors = np.concatenate([output["vectors"] for output in predictions.outputs])
        by_text = np.split(vectors, np.flatnonzero(np.diff(encoded.sequences.example_index)) + 1)
        scores = encoded.details[0].score(by_text, self.task.pipeline.similarity)
        return Evaluation({f"eval_{name}": score for name, score in scores.items()})


class EmbedTraining(FineTuning[EmbedTask, EmbedOptions, EmbedDataOptions]):
    """Trains with the `Contrastive` objective. The first example decides the kind of batches."""

    task_class = EmbedTask
    run_options, evaluation_options = EmbedOptions, EmbedDataOptions
    name, command = "embed", "run_embedding"
    summary = "Train embeddings for search or similarity."
    data_flags = {"data": "train_file", "dev": "dev_file"}
    evaluator, exporter = _VectorEvaluator, "bert_tf.tasks.embed.export:EmbedExporter"

    def start(
        self, task: EmbedTask, model: ModelSource | None, options: EmbedOptions
    ) -> tuple[EmbedTask, EmbedOptions]:
        """Starts from any model. One that was made for embeddings keeps its pooling and length."""
        if model is None and not options.do_train:
            raise UserError(f"{options.folder} has no trained model. Give --init_checkpoint.")
        stored = model.head_config().get(INPUTS, {}) if model else {}
        is_embedder, pooling = sentence_modules.SETTING in stored, PoolingConfig.of(stored)
        if is_embedder:
            length = task.replace(settings=stored).max_seq_length
            options = options.with_defaults(max_seq_length=length)
        long_text = options.begun_settings().get("long_text", "whole")
        if long_text == "truncate" and (default := default_prompt(vars(pooling))):
            # Only an early release began such a run, and it took this for a missing prompt.
            roles = {role: pooling.prompts.get(role) or default for role in ("query", "document")}
            pooling = dataclasses.replace(pooling, prompts={**pooling.prompts, **roles})
        task = task.with_pipeline(options.applied_to(pooling))
        task = task.with_settings(max_seq_length=options.max_seq_length, long_text=long_text)
        return PairsTask.of(task).replace(starts_as_embedder=is_embedder), options

    def read(
        self, task: EmbedTask, sources: Sources, options: EmbedDataOptions
    ) -> tuple[EmbedTask, Splits]:
        reader = pairs.PairReader(options.reading)
        return PairsTask.of(task), sources.read(lambda source, _: reader.read(source))

    def texts_of(self, example: EmbeddingExample) -> Sequence[str]:
        return (example.text, example.other) if isinstance(example, ScoredPair) else (example.text,)

    def stratum(self, example: EmbeddingExample) -> Hashable:
        if isinstance(example, Query):
            return 0
        return example.label if isinstance(example, LabelledText) else example.score

    def prepare_dev(
        self, task: EmbedTask, data: Splits, options: EmbedDataOptions
    ) -> tuple[EmbedTask, Splits]:
        for examples in reversed(list(data.dev.values())):  # The first set picks the best model.
            texts = _texts_of(examples.items)
            if not texts.can_be_scored:
                raise UserError(
                    f"No two held-out texts of {examples.source} have the same label, so there is "
                    "nothing to score. Give more as --dev_file, or --dev_fraction=0."
                )
            task = task.replace(metric=texts.metric)
        return task, data

    def whole_lengths(self, task: EmbedTask, examples: Sequence[Any]) -> list[int]:
        if PairsTask.of(task).starts_as_embedder:
            return []
        texts = _texts_of(examples)
        return [task.tokenizer.sequence_length([text]) for text in texts.second or texts.first]

    def training_set(
        self, task: EmbedTask, examples: Sequence[Any], title: str, options: EmbedOptions
    ) -> tuple[EmbedTask, TrainingSet]:
        if count := options.hard_negatives:
            if not isinstance(examples[0], Query):
                raise UserError("--hard_negatives needs pairs that belong together, or judgements.")
            counts = [count] * len(examples)
            examples = negatives.with_hard_negatives(examples, counts, options.split_seed)
        texts = _texts_of(examples)
        sequences = PairsTask.of(task).encode_texts(texts, title)
        batches = texts.batches(DrawnWindows(**vars(sequences)))
        batches.check_batch_size(options.train_batch_size)
        return task, TrainingSet(batches, [contrastive.Contrastive()], scores_start=True)

    def fit_defaults(
        self, task: EmbedTask, options: EmbedOptions, batches: Any, dev_size: int
    ) -> EmbedOptions:
        is_embedder = PairsTask.of(task).starts_as_embedder
        longest = batches.longest
        return defaults.fit_contrastive(options, task.config, len(batches), longest, is_embedder)


# The three kinds of examples.


class _Texts(abc.ABC):
    """Numbers the distinct texts of some examples. Only queries have `second` texts."""

    metric = "eval_ndcg_at_10"
    can_be_scored = True

    def __init__(self, first: Iterable[str], second: Iterable[str] = ()) -> None:
        self.first = {text: number for number, text in enumerate(dict.fromkeys(first))}
        self.second = {text: n for n, text in enumerate(dict.fromkeys(second), len(self.first))}

    def identities(self) -> np.ndarray:
        """Gives each text a number that it shares with its duplicates."""
        keys = list(map(pairs.duplicate_key, [*self.first, *self.second]))
        numbers = {key: number for number, key in enumerate(keys)}
        return np.array([numbers[key] for key in keys])

    @abc.abstractmethod
    def batches(self, sequences: Sequences) -> contrastive.ContrastBatches:
        """Returns the training batches, given the texts' sequences."""

    @abc.abstractmethod
    def score(self, by_text: list[np.ndarray], similarity: str) -> dict[str, float]:
        """Scores a model by each text's vectors [windows, size]."""


def _texts_of(examples: Sequence[Any], whole_corpus: bool = False) -> _Texts:
    if isinstance(examples[0], Query):
        return _Queries(examples, whole_corpus)
    return _ScoredPairs(examples) if isinstance(examples[0], ScoredPair) else _Labelled(examples)


def _means(by_text: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([windows.mean(axis=0) for windows in by_text])


class _Queries(_Texts):
    def __init__(self, queries: Sequence[Query], whole_corpus: bool) -> None:
        self._queries, self._corpus = queries, queries[0].corpus
        judged = (text for query in queries for text in (*query.positives, *query.negatives))
        super().__init__((each.text for each in queries), (whole_corpus and self._corpus) or judged)

    def batches(self, sequences: Sequences) -> contrastive.QueryBatches:
        """Makes triplets, in which each positive and each negative is used at least once."""
        triplets = []
        for query in self._queries:
            positives = [self.second[text] for text in query.positives]  # A corpus may lack all.
            others = [self.second[text] for text in query.negatives] or [-1]
            for n in range(max(len(positives), len(others)) if positives else 0):
                pair = positives[n % len(positives)], others[n % len(others)]
                triplets.append((self.first[query.text], *pair))
        return contrastive.QueryBatches(sequences, np.array(triplets), self.identities())

    def score(self, by_text: list[np.ndarray], similarity: str) -> dict[str, float]:
        """Each query searches its corpus, or else the second texts of all queries."""
        vectors = _means(by_text[self.first[query.text]] for query in self._queries)
        documents = [by_text[self.second[text]] for text in self._corpus or self.second]
        relevances = [
            query.relevance or {self.second[x] - len(self.first): 1.0 for x in query.positives}
            for query in self._queries
        ]
        found = ranking.rank_by_windows(vectors, documents, ranking.DEPTH + 1, similarity)
        rows = zip(found.indexes.tolist(), self._queries, strict=True)
        rankings = ([number for number in row if number != query.itself] for row, query in rows)
        return ranking.score_rankings(rankings, relevances)


class _ScoredPairs(_Texts):
    metric = "eval_spearman"

    def __init__(self, examples: Sequence[ScoredPair]) -> None:
        super().__init__([pair.text for pair in examples] + [pair.other for pair in examples])
        self._pairs = np.array([(self.first[x.text], self.first[x.other]) for x in examples])
        self._scores = np.array([pair.score for pair in examples])

    def batches(self, sequences: Sequences) -> contrastive.ScoredBatches:
        return contrastive.ScoredBatches(sequences, self._pairs, self._scores)

    def score(self, by_text: list[np.ndarray], similarity: str) -> dict[str, float]:
        """Correlates the pairs' cosines with their scores."""
        vectors = _means(by_text)
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = units[self._pairs].prod(axis=1).sum(axis=1)
        return {n: compute_metric(n, self._scores, cosines) for n in ("spearman", "pearson")}


class _Labelled(_Texts):
    def __init__(self, examples: Sequence[LabelledText]) -> None:
        super().__init__(example.text for example in examples)
        self._numbers = [self.first[example.text] for example in examples]
        self._labels = [example.label for example in examples]
        self._by_label: dict[str, set[int]] = {}
        for number, label in zip(self._numbers, self._labels, strict=True):
            self._by_label.setdefault(label, set()).add(number)
        self.can_be_scored = max(map(len, self._by_label.values())) > 1

    def batches(self, sequences: Sequences) -> contrastive.LabelledBatches:
        numbers = self.identities()[self._numbers]
        return contrastive.LabelledBatches(sequences, numbers, self._labels)

    def score(self, by_text: list[np.ndarray], similarity: str) -> dict[str, float]:
        """Each text searches the others for those that share a label with it."""
        relevant: dict[int, set[int]] = {number: set() for number in self.first.values()}
        for members in self._by_label.values():
            for number in members:
                relevant[number] |= members - {number}
        asking, vectors = [number for number in relevant if relevant[number]], _means(by_text)
        blocks = ranking.in_blocks(vectors)
        found = ranking.rank(vectors[asking], blocks, ranking.DEPTH + 1, similarity)
        return ranking.score_rankings(
            (row[row != n].tolist() for n, row in zip(asking, found.indexes, strict=True)),
            (dict.fromkeys(relevant[number], 1.0) for number in asking),
        )
