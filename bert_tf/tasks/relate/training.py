"""`run_relations`: trains on sentences with marked pairs, or on an annotation tool's export."""

import dataclasses
from collections.abc import Hashable, Sequence
from pathlib import Path

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import group, option
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.formats.relations import Passage, RelationDataOptions, read_passages
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.relate.encoding import Schema, related_distances
from bert_tf.tasks.relate.evaluation import RelateEvaluator
from bert_tf.tasks.relate.task import DEFAULT_DISTANCE, RelateTask
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet
from bert_tf.training.options import EvaluationOptions

_log = get_logger(__name__)

# The markers' embeddings start as these signs', which a pre-trained model takes for bounds.
_MARKER_WORDS = ("$", "$", "#", "#")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelateDataOptions(EvaluationOptions):
    """How relations are read and scored."""

    reading: RelationDataOptions = group(RelationDataOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelateOptions(FineTuningOptions):
    """Which pairs of entities count as related."""

    no_relation_label: str | None = option(
        None,
        "The label that says that two spans are not related. By default it is one such as Other, "
        "no_relation or NA.",
    )
    max_distance: int | None = option(
        None,
        "The most tokens between two entities that may be related, unless they are marked with "
        f"<e1> and <e2>. By default it is {DEFAULT_DISTANCE}, or what the training relations need.",
        minimum=0,
    )
    data: RelateDataOptions = group(RelateDataOptions)


class RelateTraining(FineTuning[RelateTask, RelateOptions, RelateDataOptions]):
    """Trains on each pair of spans that may be related. An unlinked pair is a negative."""

    task_class, run_options, evaluation_options = RelateTask, RelateOptions, RelateDataOptions
    name, command = "relate", "run_relations"
    summary = "Find the relations between a text's entities, or the roles in its events."
    evaluator, exporter = RelateEvaluator, "bert_tf.tasks.relate.export:RelateExporter"
    remembered = ("max_seq_length", "max_distance")

    def plan_model(self, options: RelateOptions, scratch: Path) -> ModelPlan:
        return plan_model(options.model, options.folder, markers=_MARKER_WORDS)

    def read(
        self, task: RelateTask, sources: Sources, options: RelateDataOptions
    ) -> tuple[RelateTask, Splits]:
        return task, sources.read(
            lambda source, role: read_passages(source, options.reading, role != "test", task.labels)
        )

    def texts_of(self, example: Passage) -> Sequence[str]:
        return (example.text,)

    def stratum(self, example: Passage) -> Hashable:
        return example.label or "", *sorted({link.label for link in example.links})

    def build_label_map(
        self, task: RelateTask, data: Splits, options: RelateOptions
    ) -> tuple[RelateTask, Splits]:
        """Settles the schema and the classes, and a distance that leaves out no relation."""
        if not (train := data.train):
            return task, data
        schema = Schema.of_data(train, options.no_relation_label)
        task = task.with_settings(schema=dataclasses.asdict(schema))
        if layout := train.items[0].layout:
            task = task.with_settings(layout=layout._asdict())
        if options.max_distance is None:
            needed = (n for p in train.items for n in related_distances(p, task.tokenizer, schema))
            task = task.with_settings(max_distance=max([DEFAULT_DISTANCE, *needed]))
        labels = tuple(schema.classes(train.items))
        if len(labels) < 2:
            raise UserError(f"{train.source} has only the label {labels[0]}.")
        _log.info("%d classes: %s.", len(labels), name_some(labels, 25))
        return task.replace(labels=labels), data

    def prepare_dev(
        self, task: RelateTask, data: Splits, options: RelateDataOptions
    ) -> tuple[RelateTask, Splits]:
        if not task.labels:
            raise UserError("The model has no trained relations. Give --train_file.")
        for examples in data.dev.values():
            if not any(map(task.schema.actual_links, examples.items)):
                raise UserError(
                    f"The held-out part of {examples.source} has no relations to score. Give a "
                    "--dev_file that has, or --dev_fraction=0."
                )
        return task, data

    def training_set(
        self, task: RelateTask, examples: Sequence[Passage], title: str, options: RelateOptions
    ) -> tuple[RelateTask, TrainingSet]:
        sequences = task.encode(examples, title).sequences
        if not sequences.targets.any():
            raise UserError("No related spans are near enough to train on. Raise --max_distance.")
        return task, TrainingSet(sequences, task.objectives)
