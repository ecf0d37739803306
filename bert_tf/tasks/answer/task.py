"""Question answering: the span of a context that answers a question.

A question is paired with each window over its context, and its answer is the best span in any of
them, by the rules of the original's `run_squad`.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import PADDING_LOGIT, Arrays, Shapes, token_grid
from bert_tf.batching.sequences import SequenceList
from bert_tf.batching.windows import check_pairs
from bert_tf.checkpoints import names
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats.squad import Question
from bert_tf.objectives.objective import Tensors
from bert_tf.objectives.supervised import SpanCrossEntropy
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded, Result
from bert_tf.runtime.runner import Runner
from bert_tf.runtime.sessions import ExportSession
from bert_tf.tasks.task import Tally, Task, as_text_or_pair
from bert_tf.tokenization.unknown_words import warn_if_often_unknown

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

_log = get_logger(__name__)

# The original's defaults, which also hold for a model from elsewhere.
DOC_STRIDE, QUERY_LENGTH, ANSWER_LENGTH, N_BEST_SIZE = 128, 64, 30, 20
_SQUAD_2 = re.compile(r"squad(2|[-_ ]?v2|[-_ ]?2\.0)(?![0-9a-z])", re.IGNORECASE)
_BEAM_HEAD = "start_logits.dense.weight"

# A window's number, and a first and a last position in its sequence. [CLS] stands for no answer.
_Place = tuple[int, int, int]


@dataclasses.dataclass(frozen=True, repr=False)
class Answer(Result):
    """A slice of the context, or "" for no answer.

    `score` is the probability of its start times that of its end. `truncated` says that the end
    of the question was not read; the context always is.
    """

    text: str
    score: float
    start: int
    end: int
    truncated: bool


class Rules(NamedTuple):
    """The options of `run_squad` that cut the windows and choose the answer, in tokens."""

    doc_stride: int
    max_query_length: int
    n_best_size: int
    max_answer_length: int
    version_2_with_negative: bool
    null_score_diff_threshold: float


class Window(NamedTuple):
    """Context tokens `start` up to `end`, which begin at `position` in the sequence."""

    start: int
    end: int
    position: int
    cls_is_last: bool = False

    @property
    def positions(self) -> range:
        return range(self.position, self.position + self.end - self.start)

    @property
    def sequence_length(self) -> int:
        return self.positions.stop + 1 + self.cls_is_last

    @property
    def cls_position(self) -> int:
        return self.sequence_length - 1 if self.cls_is_last else 0


class WindowedQuestion(NamedTuple):
    """A question's windows. `characters` [tokens, 2] has the span of each token of its context."""

    windows: list[Window]
    characters: np.ndarray
    truncated: bool


class Candidate(NamedTuple):
    """A possible answer, whose `text` begins at the character `offset` of the context."""

    text: str
    start_logit: float
    end_logit: float
    offset: int
    place: _Place

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


class Ranking(NamedTuple):
    """A question's best candidates. `null_odds` is no answer's score, less the best span's.

    `answers` has the one that was chosen, and then the other candidates by their probabilities.
    """

    answers: list[Answer]
    candidates: list[Candidate]
    null_odds: float

    @property
    def answer(self) -> Answer:
        return self.answers[0]

    def n_best(self) -> list[dict[str, str | float]]:
        """Returns the question's entry in `nbest_predictions.json`."""
        from scipy import special

        shares = special.softmax([candidate.score for candidate in self.candidates]).tolist()
        return [
            {"text": text, "probability": share, "start_logit": start, "end_logit": end}
            for (text, start, end, *_), share in zip(self.candidates, shares, strict=True)
        ]


class AnswerTask(Task):
    """Decodes a `Ranking` of candidates. A loaded model's user gets only its `Answer`s."""

    method, title = "answer", "question answering"
    head = names.READER
    text_fields = ("question", "context")
    sample = ("Where did Ada meet Charles Babbage?", Task.sample[0])
    objectives = (SpanCrossEntropy(),)
    output_kind = "answer"

    @property
    def unused_weights(self) -> tuple[str, ...]:
        return names.unused_by_token_heads(self.config.family)

    @property
    def room(self) -> int:
        """The tokens that the question and the context share."""
        return self.max_seq_length - self.tokenizer.vocabulary.template.special_tokens(2)

    @functools.cached_property
    def rules(self) -> Rules:
        """The model's settings, with the defaults that suit its length."""
        stated, length = self.settings.get, self.max_seq_length
        query_length = stated("max_query_length") or max(QUERY_LENGTH, self.room // 2)
        return Rules(
            doc_stride=stated("doc_stride") or min(DOC_STRIDE, length // 2),
            # The question must leave room for the context.
            max_query_length=query_length if query_length < self.room else self.room // 2,
            n_best_size=max(stated("n_best_size", N_BEST_SIZE), stated("top_k") or 0),
            max_answer_length=min(stated("max_answer_length") or ANSWER_LENGTH, length),
            version_2_with_negative=stated("version_2_with_negative", False),
            null_score_diff_threshold=stated("null_score_diff_threshold", 0.0),
        )

    def encode(self, examples: Sequence[Question], title: str | None = None) -> Encoded:
        """Makes a sequence of each question with each window of its context.

        Its `targets` are the answer's first and last position, or that of [CLS] if the window
        lacks part of it.
        """
        check_pairs(self.config, tokenizer := self.tokenizer)
        locate = functools.lru_cache(1)(self._locate_tokens)  # A context's questions are adjacent.
        pairs, targets, windowed, out_of_reach = SequenceList(tokenizer.vocabulary), [], [], 0
        for number, question in enumerate(examples):
            ids, characters = locate(question.context)
            whole_query = tokenizer.encode(question.text)
            query = whole_query[: self.rules.max_query_length]
            first, last = _answer_tokens(characters, question.span)
            windows = self._slide(len(ids), len(query))
            holding = [window.start <= first <= last < window.end for window in windows]
            out_of_reach += bool(question.span) and not any(holding)
            for window, holds in zip(windows, holding, strict=True):
                pairs.add(number, [query, ids[window.start : window.end]])
                shift = window.position - window.start
                targets.append(
                    (first + shift, last + shift) if holds else (window.cls_position,) * 2
                )
            windowed.append(WindowedQuestion(windows, characters, len(query) < len(whole_query)))
        sequences = pairs.finish(np.array(targets, np.float32))
        if title:
            _log.info("%s: %s windows.", title, f"{len(sequences):,}")
            if cut := sum(question.truncated for question in windowed):
                _log.warning("%s: --max_query_length cuts %d question(s).", title, cut)
            if out_of_reach:
                _log.warning(
                    f"{title}: no window holds the whole answer to {out_of_reach} question(s). "
                    "Raise --max_seq_length or lower --doc_stride."
                )
            unknown = int(np.sum(sequences.token_ids == tokenizer.vocabulary.unk_id))
            texts = (text for question in examples for text in (question.text, question.context))
            warn_if_often_unknown(tokenizer, unknown, len(sequences.token_ids), title, texts)
        return Encoded(examples, sequences, windowed)

    def _locate_tokens(self, context: str) -> tuple[list[int], np.ndarray]:
        """Returns the ids, and their spans of characters [tokens, 2]."""
        tokens = self.tokenizer.tokenize_with_offsets(context)
        spans = np.array([(token.start, token.end) for token in tokens], np.int32).reshape(-1, 2)
        return [token.id for token in tokens], spans

    def _slide(self, tokens: int, query_length: int) -> list[Window]:
        """Lays windows over a context of so many `tokens`, in the room that its question leaves."""
        template, room = self.tokenizer.vocabulary.template, self.room - query_length
        position = (not template.cls_is_last) + query_length + template.separators
        stride = min(room, self.rules.doc_stride)
        starts = range(0, max(tokens - room, 0) + stride, stride)
        return [Window(n, min(n + room, tokens), position, template.cls_is_last) for n in starts]

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertReader

        return BertReader(self.config, dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Adds where each sequence's tokens lie in the packed rows: [sequences, length]."""
        batch = super().pack(examples, shapes)
        grid = token_grid(examples, batch, shapes.fixed.max_seq_length if shapes.fixed else None)
        return batch | grid | {"targets": examples["targets"].astype(np.int32)}

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns `logits` [sequences, 2, length], for the answer's start and for its end."""
        import tensorflow as tf

        from bert_tf.layers.encoder import model_inputs

        found, sides = model(model_inputs(batch), mode=mode), []
        for name in ("start_logits", "end_logits"):
            # Back to a row for each sequence, so that its softmax has its own tokens and no others.
            logits = tf.gather(tf.reshape(found[name], [-1]), batch["token_positions"])
            sides.append(tf.where(batch["is_token"], logits, PADDING_LOGIT))
        return {"logits": tf.stack(sides, axis=1)}

    def to_onnx(self, graph: OnnxGraph) -> None:
        logits = graph.in_rows(parts.output_layer(graph, parts.head_inputs(graph), self.head, 2), 2)
        is_token = graph.op("Unsqueeze", graph.is_token, [2])
        logits = graph.op("Where", is_token, logits, PADDING_LOGIT)
        graph.output("logits", graph.op("Transpose", logits, perm=[0, 2, 1]), [None, 2, None])

    def outputs_of_export(self, session: ExportSession, examples: Arrays) -> Arrays:
        sides = session.run(examples, ["start_logits", "end_logits"])
        return {"logits": np.stack(list(sides.values()), axis=1)}

    def decode(
        self, example: Question, details: WindowedQuestion, outputs: list[Arrays]
    ) -> Ranking:
        logits = [
            output["logits"][0, :, : window.sequence_length]
            for output, window in zip(outputs, details.windows, strict=True)
        ]
        return rank_answers(example.context, details, logits, self.rules)

    # Inputs from users, and results for them.

    def example_of(self, given: Any, name: str) -> Question:
        texts = as_text_or_pair(given, name)
        if len(texts) == 1:
            raise UserError(f"{name} is one text, but this model takes (question, context).")
        return Question(name, texts[0], texts[1], answers=None)

    def results(
        self, runner: Runner, examples: Sequence[Question], tally: Tally | None = None
    ) -> list[Answer] | list[list[Answer]]:
        """Gives each question its answer, or with the setting `top_k` a list of the best."""
        rankings = super().results(runner, examples, tally)
        if top_k := self.settings.get("top_k"):
            return [ranking.answers[:top_k] for ranking in rankings]
        return [ranking.answer for ranking in rankings]

    def as_json(self, result: Answer | list[Answer]) -> dict[str, Any]:
        if isinstance(result, list):
            return {**self.as_json(result[0]), "best_answers": list(map(self.as_json, result))}
        fields = dataclasses.asdict(result)
        return {"answer": fields.pop("text"), **fields}

    @property
    def json_types(self) -> dict[str, Any]:
        types = dict(Answer.__annotations__)
        types = {"answer": types.pop("text"), **types}
        listed = GenericAlias(list, dataclasses.make_dataclass("RankedAnswer", types.items()))
        return types | ({"best_answers": listed} if self.settings.get("top_k") else {})

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        return "an answer's end that depends on its start" if _BEAM_HEAD in weights else None

    def with_head(self, model: ModelSource, weights: names.Weights | None) -> Self:
        """A reader from elsewhere may decline if its name or its card's data sets say SQuAD 2.0."""
        if "version_2_with_negative" in self.settings or model.prefix:
            return self
        metadata = re.match(r"(?s)\s*---(.*?)\n---", model.card() or "")
        data_sets = re.search(r"(?m)^datasets:.*(\n[ \t-].*)*", metadata[1] if metadata else "")
        parts = Path(model.origin).parts
        name = parts[-3] if parts[-2:-1] == ("snapshots",) else parts[-1]  # In the Hub's cache.
        clues = (name, model.head_config().get("_name_or_path"), data_sets and data_sets[0])
        may_decline = any(_SQUAD_2.search(str(clue)) for clue in clues)
        return self.with_settings(version_2_with_negative=True) if may_decline else self


def _answer_tokens(characters: np.ndarray, span: tuple[int, int] | None) -> tuple[int, int]:
    """Finds the first and the last token that the answer touches."""
    if span is None:
        return -1, -1
    first = np.searchsorted(characters[:, 1], span[0], "right")
    return int(first), int(np.searchsorted(characters[:, 0], span[1])) - 1


def rank_answers(
    context: str, question: WindowedQuestion, logits: Sequence[np.ndarray], rules: Rules
) -> Ranking:
    """Picks the answer, from the start and end logits [2, sequence length] of each window."""
    from scipy import special

    def candidate(place: _Place) -> Candidate:
        number, first, last = place
        window, start, end = question.windows[number], 0, 0
        if first != window.cls_position:
            characters = question.characters[window.start :]
            start = characters[first - window.position, 0]
            end = characters[last - window.position, 1]
        text = context[start:end].rstrip()  # The last token may be nothing but space.
        starts, ends = logits[number]
        return Candidate(text, float(starts[first]), float(ends[last]), int(start), place)

    places = [*_spans(question.windows, logits, rules)] or _single_tokens(question.windows, logits)
    spans = list(map(candidate, places))
    nulls = ((n, w.cls_position, w.cls_position) for n, w in enumerate(question.windows))
    null = min(map(candidate, nulls), key=lambda c: c.score)
    with_null = [null] if rules.version_2_with_negative or not spans else []
    best: dict[str, Candidate] = {}
    for each in sorted(spans + with_null, key=lambda c: -c.score):
        if len(best) < rules.n_best_size:
            best.setdefault(each.text, each)
    if with_null:
        best.setdefault("", null)

    span = max(spans or [null], key=lambda c: c.score)
    odds = null.score - span.score
    declines = rules.version_2_with_negative and odds > rules.null_score_diff_threshold
    probabilities = [special.softmax(both, 1) for both in logits]

    def as_answer(candidate: Candidate) -> Answer:
        text, _, _, offset, (number, first, last) = candidate
        score = float(probabilities[number][0, first] * probabilities[number][1, last])
        return Answer(text, score, offset, offset + len(text), question.truncated)

    chosen = null if declines else span
    others = [as_answer(each) for each in best.values() if each.text != chosen.text]
    answers = [as_answer(chosen), *sorted(others, key=lambda answer: -answer.score)]
    return Ranking(answers, list(best.values()), odds)


def _spans(windows: list[Window], logits: Sequence[np.ndarray], rules: Rules) -> Iterator[_Place]:
    """Yields the spans of the context from one of the best starts to one of the best ends."""
    homes = _windows_with_most_context(windows)
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        best = np.argsort(-both, axis=1, kind="stable")[:, : rules.n_best_size].tolist()
        inside = window.positions
        firsts, lasts = ([n for n in row if n in inside] for row in best)
        firsts = [n for n in firsts if homes[n - window.position + window.start] == number]
        for first, last in itertools.product(firsts, lasts):
            if 0 <= last - first < rules.max_answer_length:
                yield number, first, last


def _single_tokens(windows: Sequence[Window], logits: Sequence[np.ndarray]) -> Iterator[_Place]:
    """Yields each window's best token, for when no best start goes with a best end."""
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        if window.positions:
            best = window.position + int(both[:, window.positions].sum(axis=0).argmax())
            yield number, best, best


def _windows_with_most_context(windows: Sequence[Window]) -> np.ndarray:
    """Finds for each token of the context the window whose spans may start at it."""
    homes, best = np.zeros(windows[-1].end, int), np.full(windows[-1].end, -1.0)
    for number, (start, end, *_) in enumerate(windows):
        tokens = np.arange(start, end)
        context = np.minimum(tokens - start, end - 1 - tokens) + 0.01 * (end - start)
        better = context > best[tokens]
        homes[tokens[better]], best[tokens[better]] = number, context[better]
    return homes
