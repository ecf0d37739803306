"""A tagger as a graph, with its words and windows as TensorFlow operations."""

from typing import Any

import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.batching.windows import Texts
from bert_tf.export.exporter import Exporter, Outputs, Signature
from bert_tf.export.graph_text import Located, cut
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tokenization.words import UNSPACED

_INNER_MARK = r"[\p{Lu}\p{Ll}\p{Nd}\p{Mn}]([-.&][\p{Lu}\p{Ll}\p{Nd}]|['’]\p{Lu})"
_LACKS_A_SPACE = r"\p{Ll}\.\p{Lu}"
_HAS_UNSPACED = f"(?s).*[{UNSPACED}].*"


class TagExporter(Exporter[TagTask]):
    """Exports logits for each token, and the signature `tag` with a tag for each word."""

    def to_onnx(self, graph: PaddedGraph) -> None:
        count = len(self.task.labels)
        logits = parts.output_layer(graph, parts.head_inputs(graph), self.task.head, count)
        self.add_logits(graph, graph.in_rows(logits, count))

    def text_signatures(self) -> list[Signature]:
        if self.task.splitting.splits_words:
            raise UserError(
                "This tagger splits words, which a graph's tokenizer cannot do. Give --inputs=ids "
                "or --format=onnx, or train it with --widen_spans."
            )
        return [self.tag]

    def tag(self, text: tf.Tensor) -> Outputs:
        found = self.tokenizer.locate(text)
        if self.task.splitting.joins_words:
            found = _with_joined_words(found)
        if self.task.splitting.tags_unspaced_pieces:
            found = _with_unspaced_pieces(found)
        lengths = self.task.max_seq_length, self.task.window_length
        windows, places = _word_windows(found.ids, *lengths)
        probabilities = tf.gather_nd(self.run_windows([windows])["probabilities"], places)
        starts, ends = found.word_spans()
        earlier_texts = tf.gather(found.characters.row_starts(), found.ids.value_rowids())
        by_word = {
            "words": found.slices(starts, ends),
            "tags": self.likeliest_label(probabilities),
            "probabilities": probabilities,
            "starts": starts - earlier_texts,
            "ends": ends - earlier_texts,
        }
        padded = {name: found.ids.with_values(each).to_tensor() for name, each in by_word.items()}
        return {**padded, "lengths": found.ids.row_lengths()}

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        return [
            {
                "words": [word.text for word in result.words],
                "scores": [word.score for word in result.words],
                "starts": [word.start for word in result.words],
                "ends": [word.end for word in result.words],
            }
            for result in self.results(probes)
        ]

    def comparable(self, outputs: Arrays) -> Arrays:
        return {**outputs, "scores": outputs["probabilities"].max(axis=-1)}


def _with_joined_words(found: Located) -> Located:
    """Joins the words on both sides of an inner mark, as in "ex-pilot" and "U.S"."""
    words, text_of = found.ids.values, found.ids.value_rowids()
    starts, ends = found.word_spans()
    around = found.slices(
        tf.maximum(starts - 1, tf.gather(found.characters.row_starts(), text_of)),
        tf.minimum(ends + 1, tf.gather(found.characters.row_limits(), text_of)),
    )
    joins = (ends - starts == 1) & tf.strings.regex_full_match(around, _INNER_MARK)
    joins &= ~tf.strings.regex_full_match(around, _LACKS_A_SPACE)
    is_first = tf.range(words.nrows()) == tf.gather(found.ids.row_starts(), text_of)
    opens = is_first | ~(joins | tf.roll(joins, 1, 0))
    joined = tf.RaggedTensor.from_row_starts(words.values, words.row_starts()[opens])
    ids = tf.RaggedTensor.from_value_rowids(joined, text_of[opens], found.ids.nrows())
    return found._replace(ids=ids)


def _with_unspaced_pieces(found: Located) -> Located:
    """Makes a word of each piece in a script without spaces, unless two share a character."""
    words, word_of = found.ids.values, found.ids.values.value_rowids()
    is_unspaced = tf.strings.regex_full_match(found.slices(*found.word_spans()), _HAS_UNSPACED)
    is_first = tf.range(tf.size(word_of, tf.int64)) == tf.gather(words.row_starts(), word_of)
    divides = ~is_first & tf.gather(is_unspaced, word_of)
    divides &= found.starts >= tf.roll(found.ends, 1, 0)
    opens = is_first | divides
    parts = tf.RaggedTensor.from_row_starts(words.values, tf.where(opens)[:, 0], validate=False)
    text_of = tf.gather(found.ids.value_rowids(), word_of)[opens]
    return found._replace(
        ids=tf.RaggedTensor.from_value_rowids(parts, text_of, found.ids.nrows()),
        ends=tf.where(tf.roll(divides, -1, 0), tf.roll(found.starts, -1, 0), found.ends),
    )


def _word_windows(
    ids: tf.RaggedTensor, max_seq_length: int, window_length: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Makes the windows of `TagTask.encode` from ids [texts, words, pieces].

    Also returns [words, 2]: each word's window, and the place of its first piece in it.
    """
    room = window_length - 2
    pieces, text_of = ids.values[:, :room], ids.value_rowids()
    starts, words = pieces.row_splits, tf.range(pieces.nrows())
    after_text = tf.gather(ids.row_limits(), text_of)
    text_start = tf.gather(starts, tf.gather(ids.row_starts(), text_of))
    text_end = tf.gather(starts, after_text)

    def last_word_by(tokens: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(starts, tokens, "right", tf.int64) - 1

    # Where a core that began at each word would end. They chain from each text's first word.
    fits = text_end - text_start + 2 <= max_seq_length
    size = tf.where(fits, text_end - text_start, room // 2)
    core_end = tf.minimum(tf.maximum(last_word_by(starts[:-1] + size), words + 1), after_text)

    def follow(found: tf.Tensor, latest: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ends = tf.gather(core_end, latest)
        return tf.concat([found, latest], 0), ends[ends < tf.gather(after_text, latest)]

    firsts, _ = tf.while_loop(
        lambda _, latest: tf.size(latest) > 0,
        follow,
        (words[:0], words[starts[:-1] == text_start]),
        shape_invariants=(tf.TensorShape([None]),) * 2,
    )
    firsts = tf.sort(firsts)
    start, end, lowest, highest = (
        tf.gather(each, firsts)
        for each in (starts, tf.gather(starts, core_end), text_start, text_end)
    )
    room = tf.maximum(tf.gather(size, firsts), room)
    spare = room - (end - start)
    before = tf.maximum(spare // 2, spare - (highest - end))
    left = tf.gather(starts, tf.searchsorted(starts, tf.maximum(start - before, lowest)))
    right = tf.gather(starts, last_word_by(tf.minimum(left + room, highest)))
    window_of = tf.searchsorted(firsts, words, "right", tf.int64) - 1
    places = starts[:-1] - tf.gather(left, window_of) + 1
    # The model needs a row, even if no text has a word.
    left, right = (tf.pad(each, [[0, 1 - tf.minimum(tf.size(each), 1)]]) for each in (left, right))
    return cut(pieces.values, left, right), tf.stack([window_of, places], 1)
