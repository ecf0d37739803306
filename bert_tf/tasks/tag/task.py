"""Tagging: a tag for each word, read from its first piece. A long text takes several windows."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList
from bert_tf.checkpoints import names
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.formats.sentences import (
    Sentence,
    SplitText,
    Splitting,
    distinct_tags,
    split_words,
)
from bert_tf.formats.spans import OUTSIDE, Span, marks_spans, normalized_tags, spans_of_tags
from bert_tf.objectives.supervised import CrossEntropy
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded, Result, highlighted, in_notebook
from bert_tf.tasks.task import Task, as_text
from bert_tf.tokenization.unknown_words import warn_if_often_unknown

if TYPE_CHECKING:
    from bert_tf.layers.base import BertModel

_log = get_logger(__name__)

NO_TARGET = -2  # In `token_targets`, a word that gets a tag but has no loss.
# Training compiles kernels for each number of words, so that number comes in steps.
_WORD_STEP = 64
# Published taggers learnt from single sentences, and miss names at the far end of a long window.
_PUBLISHED_WINDOW = 128


@dataclasses.dataclass(frozen=True, repr=False)
class Word(Result):
    """A word with its likeliest `tag`, and that tag's probability as `score`."""

    text: str
    tag: str
    score: float
    start: int
    end: int


@dataclasses.dataclass(frozen=True, repr=False)
class Entity(Result):
    """One or more of a tagging's words. `score` is the mean of theirs."""

    text: str
    label: str
    score: float
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.start, self.end, self.label)


@dataclasses.dataclass(frozen=True, repr=False)
class Tagging(Result):
    """A text's tagged words, and its entities if the tags mark spans, as B-PER and I-PER do."""

    words: tuple[Word, ...]
    entities: tuple[Entity, ...]
    text: str = dataclasses.field(default="", repr=False, compare=False)

    def _repr_html_(self) -> str:
        spans = [entity.span for entity in self.entities]
        if not spans and any(word.tag.upper() != OUTSIDE for word in self.words):
            spans = [Span(word.start, word.end, word.tag) for word in self.words]
        return in_notebook(highlighted(self.text, spans))


class TagTask(Task):
    """Tags words with its `labels`. The `details` say how each text was split into words."""

    method, title = "tag", "tagging"
    head = names.TAGGER
    by_token, extra_inputs = True, ("word_positions",)
    objectives = (CrossEntropy(epsilon=1e-5),)
    output_kind = "single_label"
    json_types = Tagging.__annotations__

    @property
    def unused_weights(self) -> tuple[str, ...]:
        return names.unused_by_token_heads(self.config.family)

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
        """Makes sequences in which each word's first piece has its tag in `token_targets`.

        With the setting `document_context`, a sentence's neighbours fill the room that it leaves.
        """
        room, whole_room = self.window_length - 2, self.max_seq_length - 2
        if room < 2:
            raise UserError(f"--max_seq_length={self.max_seq_length} leaves no room for the words.")
        numbers = {tag: number for number, tag in enumerate(self.labels)}
        split = functools.partial(split_words, tokenizer=self.tokenizer, splitting=self.splitting)
        splits, windows = list(map(split, examples)), SequenceList(self.tokenizer.vocabulary)
        for unit, to_tag in _read_together(examples, bool(self.settings.get("document_context"))):
            texts = [splits[to_tag[n]] if n in to_tag else split(s) for n, s in enumerate(unit)]
            words = [pieces[:room] for text in texts for pieces in text.pieces]
            tokens = list(itertools.chain.from_iterable(words))
            starts = np.cumsum([0, *map(len, words)])
            bounds = np.cumsum([0, *(len(text.pieces) for text in texts)])
            for position, number in to_tag.items():
                targets = [numbers.get(tag, NO_TARGET) for tag in examples[number].tags]
                first, last = bounds[position : position + 2]
                size = whole_room if starts[last] - starts[first] <= whole_room else room
                for window, token_targets in _word_windows(starts, first, last, targets, size):
                    windows.add(number, [tokens[window]], token_targets)
        if title:
            self._report(title, examples, splits)
        return Encoded(examples, windows.finish(), splits)

    def _report(self, title: str, examples: Sequence[Sentence], splits: list[SplitText]) -> None:
        """Warns of the tags and the words that the model cannot learn or read."""
        if unknown_tags := sorted(distinct_tags(examples) - set(self.labels)):
            _log.warning("%s has tags that the model lacks: %s.", title, name_some(unknown_tags))
        words, room = [pieces for each in splits for pieces in each.pieces], self.window_length - 2
        if too_long := sum(len(pieces) > room for pieces in words):
            _log.warning("%s: --max_seq_length cuts the ends of %d word(s).", title, too_long)
        unknown = sum(pieces.count(self.tokenizer.vocabulary.unk_id) for pieces in words)
        texts = (split.text for split in splits)
        warn_if_often_unknown(self.tokenizer, unknown, sum(map(len, words)), title, texts)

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

    def to_onnx(self, graph: OnnxGraph) -> None:
        words = parts.head_inputs(graph, graph.input("word_positions"))
        logits = parts.output_layer(graph, words, self.head, len(self.labels))
        graph.output("logits", logits, [None, None])

    def decode(self, example: Sentence, details: SplitText, outputs: list[Arrays]) -> Tagging:
        """Gives each word its likeliest tag, and joins the words of each entity."""
        from scipy import special

        text = details.text
        if not outputs:
            return Tagging((), (), text)
        logits = np.concatenate([window["logits"] for window in outputs])
        best, scores = logits.argmax(axis=1), special.softmax(logits, axis=1).max(axis=1).tolist()
        words = tuple(
            Word(text[start:end], self.labels[number], score, start, end)
            for (start, end), number, score in zip(details.spans, best, scores, strict=True)
        )
        entities = []
        if self.marks_spans:
            predicted = normalized_tags([word.tag for word in words], self.labels)
            for first, after, label in spans_of_tags(predicted):
                start, end = words[first].start, words[after - 1].end
                score = statistics.fmean(scores[first:after])
                entities.append(Entity(text[start:end], label, score, start, end))
        return Tagging(words, tuple(entities), text)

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


def _read_together(
    sentences: Sequence[Sentence], document_context: bool
) -> list[tuple[Sequence[Sentence], dict[int, int]]]:
    """Groups sentences that are each other's context, with {position: index} of those to tag."""
    units: list[tuple[Sequence[Sentence], dict[int, int]]] = []
    for number, sentence in enumerate(sentences):
        document = sentence.whole_document
        if not (document_context and document):
            units.append(([sentence], {0: number}))
        elif units and units[-1][0] is document and sentence.position not in units[-1][1]:
            units[-1][1][sentence.position] = number
        else:
            units.append((document, {sentence.position: number}))
    return units


def _word_windows(
    starts: np.ndarray, first_word: int, last_word: int, targets: Sequence[int], room: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields a sentence's windows: their tokens and `token_targets`. Word n is at `starts[n]`.

    A window tags the whole sentence, or else a core of half its room. Whole words fill the rest,
    on both sides as evenly as the text allows.
    """
    core = room if starts[last_word] - starts[first_word] <= room else room // 2
    first = first_word
    while first < last_word:
        fitting = int(np.searchsorted(starts, starts[first] + core, "right")) - 1
        end = min(max(fitting, first + 1), last_word)
        spare = room - (starts[end] - starts[first])
        before = max(spare // 2, spare - (starts[-1] - starts[end]))
        left = int(starts[np.searchsorted(starts, starts[first] - before)])
        right = int(starts[np.searchsorted(starts, left + room, "right") - 1])

        token_targets = np.full(right - left + 2, IGNORE_INDEX)
        own = targets[first - first_word : end - first_word]
        token_targets[starts[first:end] - left + 1] = own or NO_TARGET
        yield slice(left, right), token_targets
        first = end
