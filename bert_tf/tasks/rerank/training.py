"""`run_reranker`: trains a cross-encoder on queries with relevant and other texts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import group, option
from bert_tf.checkpoints import loading, sentence_modules
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats import pairs
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.pairs import Query
from bert_tf.formats.sources import Examples
from bert_tf.objectives.objective import Objective
from bert_tf.objectives.supervised import RelevanceCrossEntropy
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Evaluator
from bert_tf.retrieval import negatives, ranking
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.options import PairTrainingOptions
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet
from bert_tf.training.options import EvaluationOptions

_log = get_logger(__name__)

_TITLE = "reranking"
_USUAL_NEGATIVES = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class RerankDataOptions(EvaluationOptions):
    """How to read and score queries and their texts."""

    rerank_depth: int = option(
        20,
        "The number of texts that each query ranks to be scored: its own, and the best keyword "
        "matches among the others.",
        2,
        10_000,
    )
    reading: pairs.PairOptions = group(pairs.PairOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RerankOptions(PairTrainingOptions):
    data: RerankDataOptions = group(RerankDataOptions)


@dataclasses.dataclass(frozen=True, eq=False)
class RerankTask(ClassifyTask):
    """Encodes each query with each of its texts. What it saves is an ordinary cross-encoder."""

    problem_type: str = "regression"
    given_title: str = _TITLE
    activation: str = sentence_modules.SIGMOID
    # Whether the model that training starts from has a head that ranks.
    starts_as_reranker: bool = False

    @classmethod
    def of(cls, task: ClassifyTask) -> Self:
        return cls(**vars(task.replace(given_title=_TITLE)))

    def encode(self, examples: Sequence[Any], title: str | None = None) -> Encoded:
        """Makes every pair's windows, in the order of the queries and of their `relevances`."""
        judged = [
            LabelledTexts((query.text, text), grade)
            for query in examples
            for text, grade in query.relevances.items()
        ]
        return dataclasses.replace(super().encode(judged, title), examples=examples)

    @property
    def objectives(self) -> Sequence[Objective]:
        return [RelevanceCrossEntropy()]

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        """Returns each pair's log-odds."""
        outputs = runner.run(encoded.sequences, batch_size, title)
        label = self.labels[-1] if self.labels else None
        return Predictions([*self.best_log_odds(encoded, outputs, label)], outputs)


class _RankingEvaluator(Evaluator[RerankTask]):
    metric = "eval_ndcg_at_10"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        grades = [list(query.relevances.values()) for query in encoded.examples]
        by_query = np.split(np.array(predictions.results), np.cumsum([*map(len, grades)])[:-1])
        # A tie goes to the less relevant text, or a model that scores all alike would be perfect.
        orders = (
            np.lexsort((own, -scores)).tolist()
            for own, scores in zip(grades, by_query, strict=True)
        )
        scores = ranking.score_rankings(orders, (dict(enumerate(own)) for own in grades))
        return Evaluation({f"eval_{name}": scores[name] for name in ("ndcg_at_10", "mrr_at_10")})


class RerankTraining(FineTuning[RerankTask, RerankOptions, RerankDataOptions]):
    """An example is a query with all its texts, so a split never parts them."""

    task_class, run_options, evaluation_options = RerankTask, RerankOptions, RerankDataOptions
    name, command, only_for = "rerank", "run_reranker", _TITLE
    summary = "Train a reranker, which orders the hits of a search."
    data_flags = {"data": "train_file", "dev": "dev_file"}
    evaluator, exporter = _RankingEvaluator, "bert_tf.tasks.classify.export:ClassifyExporter"

    def start(
        self, task: RerankTask, model: ModelSource | None, options: RerankOptions
    ) -> tuple[RerankTask, RerankOptions]:
        """Keeps a head with one score, or with the labels 0 and 1, and that model's settings."""
        own = None
        if model and task.head.is_named_by(model.head_config()):
            own = task.with_head(model, loading.read_weights(model, [task.head]))
        if model and own and own.labels in ((), ("0", "1")):
            stored = model.task_settings()
            length = stored.get("max_seq_length", task.config.usable_positions)
            options = options.with_defaults(max_seq_length=length)
            kept = {name: stored[name] for name in stored.keys() & {sentence_modules.CROSS_ENCODER}}
            task = RerankTask.of(own).replace(starts_as_reranker=True)
            task = task.with_settings(**kept, max_seq_length=options.max_seq_length)
        elif not options.do_train:
            raise UserError("There is no reranker to score. Give one as --init_checkpoint.")
        return task.with_settings(text_columns=["", ""]), options

    def read(
        self, task: RerankTask, sources: Sources, options: RerankDataOptions
    ) -> tuple[RerankTask, Splits]:
        reader = pairs.PairReader(options.reading)
        # Every window needs the same query.
        task = RerankTask.of(task).with_settings(long_text="windows")
        return task, sources.read(lambda source, _: pairs.as_queries(reader.read(source)))

    def texts_of(self, example: Query) -> Sequence[str]:
        return (example.text,)

    def prepare_dev(
        self, task: RerankTask, data: Splits, options: RerankDataOptions
    ) -> tuple[RerankTask, Splits]:
        dev = {}
        for suffix, examples in data.dev.items():
            if not (queries := [query for query in examples.items if query.positives]):
                raise UserError(f"No query to score from {examples.source} has a relevant text.")
            queries = negatives.with_candidates(queries, options.rerank_depth)
            if not any(query.negatives for query in queries):
                _log.warning(
                    "The queries to score have no wrong text to rank, so any model is right."
                )
            dev[suffix] = Examples(examples.source, queries)
        return task, data.replace(dev=dev)

    def whole_lengths(self, task: RerankTask, examples: Sequence[Query]) -> list[int]:
        length = task.tokenizer.sequence_length
        pairs = ((query.text, text) for query in examples for text in query.relevances)
        return [] if task.starts_as_reranker else list(map(length, pairs))

    def training_set(
        self, task: RerankTask, examples: Sequence[Query], title: str, options: RerankOptions
    ) -> tuple[RerankTask, TrainingSet]:
        counts = [options.hard_negatives or 0] * len(examples)
        if options.hard_negatives is None:
            counts = [0 if query.negatives else _USUAL_NEGATIVES for query in examples]
        examples = negatives.with_hard_negatives(examples, counts, options.split_seed)
        if not any(query.negatives for query in examples):
            raise UserError(
                "--train_file has no text that could serve a query as a negative. Give some, or "
                "more pairs, and no --hard_negatives=0."
            )
        sequences = task.encode(examples, title).sequences
        return task, TrainingSet(sequences, task.objectives, scores_start=True)

    def fit_defaults(
        self, task: RerankTask, options: RerankOptions, batches: Any, dev_size: int
    ) -> RerankOptions:
        longest, is_trained = options.max_seq_length, task.starts_as_reranker
        return defaults.fit_contrastive(options, task.config, len(batches), longest, is_trained)
