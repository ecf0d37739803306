"""`run_tagging`: trains a tagger on tagged words, or on texts with labelled spans."""

import dataclasses
from collections.abc import Hashable, Sequence

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import group, option
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats import sentences
from bert_tf.formats.sentences import Sentence, Splitting, distinct_tags
from bert_tf.formats.sources import Examples, Source
from bert_tf.formats.spans import OUTSIDE, has_prefixes
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from bert_tf.tasks.options import FineTuningOptions, length_option
from bert_tf.tasks.splits import Role, Sources, Splits
from bert_tf.tasks.tag.evaluation import TagEvaluator
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.training import FineTuning
from bert_tf.training.options import EvaluationOptions

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagDataOptions(EvaluationOptions):
    """How a tagger's data is read and scored."""

    reading: TaggedDataOptions = group(TaggedDataOptions)
    widen_spans: bool = option(
        False, "Widen a character span that starts or ends inside a word to that whole word."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions(FineTuningOptions):
    """What a tagger reads at once."""

    max_seq_length: int = length_option(256)
    document_context: bool = option(
        False, "Fill each sequence with the sentences before and after its own."
    )
    data: TagDataOptions = group(TagDataOptions)


class TagTraining(FineTuning[TagTask, TagOptions, TagDataOptions]):
    """Trains on sentences. Character spans become tags once the splitting of words is settled."""

    task_class, run_options, evaluation_options = TagTask, TagOptions, TagDataOptions
    name, command = "tag", "run_tagging"
    summary = "Tag words: entities, parts of speech and the like."
    evaluator, exporter = TagEvaluator, "bert_tf.tasks.tag.export:TagExporter"
    remembered = ("max_seq_length", "document_context", "label_column")

    def start(
        self, task: TagTask, model: ModelSource | None, options: TagOptions
    ) -> tuple[TagTask, TagOptions]:
        """Takes a tagger's tags even if it does not name them, since data may number its tags."""
        if options.do_train and model and task.head.is_named_by(model.head_config()):
            return task.replace(labels=tuple(model.labels(unnamed=True) or ())), options
        return super().start(task, model, options)

    def read(
        self, task: TagTask, sources: Sources, options: TagDataOptions
    ) -> tuple[TagTask, Splits]:
        reading = options.reading.with_defaults(label_column=task.settings.get("label_column"))

        def read_file(source: Source, role: Role) -> Examples[Sentence]:
            nonlocal task  # The training file's layout tells the other files' fields.
            examples = read_sentences(source, reading, role != "test", task.layout, task.labels)
            annotation = examples.items[0].annotation
            if role == "train" and annotation and annotation.layout:
                task = task.with_settings(layout=annotation.layout._asdict())
            return examples

        data = sources.read(read_file)
        return task, data

    def texts_of(self, example: Sentence) -> Sequence[str]:
        return (example.annotation.text if example.annotation else " ".join(example.words),)

    def stratum(self, example: Sentence) -> Hashable:
        if example.annotation:
            return tuple(sorted({span.label for span in example.annotation.spans}))
        return tuple(sorted(set(example.tags)))

    def build_label_map(
        self, task: TagTask, data: Splits, options: TagOptions
    ) -> tuple[TagTask, Splits]:
        """Settles how words are split, turns spans into tags, and chooses the tags."""
        if not data.train:
            return task, data
        # Only the training data decides the splitting, as held-out spans would leak.
        widens, begun = options.data.widen_spans, options.begun_settings()
        exact = [] if widens else [each.annotation for each in data.train.items if each.annotation]
        splitting = dataclasses.replace(
            sentences.fit_splitting(exact, task.tokenizer),
            tags_unspaced_pieces=not begun or Splitting.of_settings(begun).tags_unspaced_pieces,
        )
        train = sentences.with_tags(data.train, task.tokenizer, splitting, widens)
        task = task.with_settings(**dataclasses.asdict(splitting))
        return task.replace(labels=_choose_tags(train, task.labels)), data.replace(train=train)

    def prepare_dev(
        self, task: TagTask, data: Splits, options: TagDataOptions
    ) -> tuple[TagTask, Splits]:
        if not task.labels:
            raise UserError(
                "The model has no trained tagger. Give --train_file, or a model that has."
            )
        dev = {
            suffix: sentences.with_tags(each, task.tokenizer, task.splitting, options.widen_spans)
            for suffix, each in data.dev.items()
        }
        for examples in dev.values():
            if (found := distinct_tags(examples.items)).isdisjoint(task.labels):
                raise UserError(
                    f"{examples.source} has none of the model's tags ({name_some(task.labels)}), "
                    f"but {name_some(sorted(found))}. Check --label_column."
                )
        return task, data.replace(dev=dev)

    def augment(self, task: TagTask, examples: Sequence[Sentence]) -> Sequence[Sentence]:
        """Adds the sentences of a script without spaces as running text, as `tag` gets them."""
        if not task.splitting.tags_unspaced_pieces:
            return examples
        for_model = (task.labels, task.tokenizer, task.splitting)
        added = list(filter(None, (sentences.as_running_text(s, *for_model) for s in examples)))
        if added:
            _log.info("%d sentence(s) are also learnt as running text.", len(added))
        return [*examples, *added]


def _choose_tags(train: Examples[Sentence], earlier: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the model's tags. One that already knows them all keeps its own, and its head."""
    found = distinct_tags(train.items)
    if earlier and found <= set(earlier):
        return earlier
    if has_prefixes(found):
        kinds = sorted({tag[1:] for tag in found - {OUTSIDE}})
        tags = (OUTSIDE, *(prefix + kind for kind in kinds for prefix in "BI"))
    else:
        tags = tuple(sorted(found))
    if len(tags) < 2:
        raise UserError(f"{train.source} has only the tag {tags[0]}. Check --label_column.")
    _log.info("%d tags: %s.", len(tags), name_some(tags, 25))
    return tags
