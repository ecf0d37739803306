"""From raw strings to a model's inputs, as TensorFlow operations on a whole batch at once.

The ids and offsets are those of `tokenization/`, and the windows those of `batching/windows.py`.
Every export checks that they agree. tensorflow-text's own BertTokenizer differs from the original
on ß, x², full-width forms, soft hyphens and long words, so only its parts are used.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from bert_tf.batching.windows import LengthRule
from bert_tf.tokenization.vocabulary import Vocabulary
from bert_tf.tokenization.wordpiece import LONGEST_WORD, Tokenizer
from bert_tf.tokenization.words import IDEOGRAPHS, JOINING_LETTERS

_IDEOGRAPH = "[" + re.sub("[^-]", lambda match: f"\\x{{{ord(match[0]):X}}}", IDEOGRAPHS) + "]"
_PUNCTUATION = r"[!-/:-@\[-`{-~\p{P}]"
_MAY_JOIN = f"[\\p{{M}}{JOINING_LETTERS}]"
_LONGEST_WORD_BYTES = 4 * LONGEST_WORD
_TOKENS_AT_ONCE = 8192

_Tensors = Mapping[str, tf.Tensor]


class Located(NamedTuple):
    """The `ids` [texts, words, pieces] of some texts, and their `characters` [texts, characters].

    Token i of the whole batch is `characters.values[starts[i]:ends[i]]`.
    """

    ids: tf.RaggedTensor
    characters: tf.RaggedTensor
    starts: tf.Tensor
    ends: tf.Tensor

    def word_spans(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Finds where each word of the whole batch starts and ends."""
        words = self.ids.values
        first, last = words.row_starts(), words.row_limits() - 1
        return tf.gather(self.starts, first), tf.gather(self.ends, last)

    def slices(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Cuts out the strings between offsets, which count along the whole batch."""
        return tf.strings.reduce_join(cut(self.characters.values, starts, ends), axis=1)


class GraphTokenizer(tf.Module):
    """A WordPiece tokenizer that a SavedModel can hold."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self._lower, self._strip_accents = tokenizer.do_lower_case, tokenizer.strip_accents
        self._compose = tokenizer.normalize_nfc
        ids = tokenizer.vocabulary.ids
        entries = tf.lookup.KeyValueTensorInitializer(
            list(ids), list(ids.values()), value_dtype=tf.int64
        )
        self.table = tf.lookup.StaticHashTable(entries, default_value=-1)
        self._wordpiece = tensorflow_text.WordpieceTokenizer(
            self.table, max_bytes_per_word=_LONGEST_WORD_BYTES
        )

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Tokenizes strings [texts] into ids [texts, tokens]."""
        texts = _mended(texts)
        if self._compose:
            texts = tensorflow_text.normalize_utf8(texts, "NFC")
        return self._pieces(self._words(texts))[0].merge_dims(1, 2)

    def locate(self, texts: tf.Tensor) -> Located:
        """Tokenizes strings [texts], and finds the characters that each id came from."""
        texts = _mended(texts)
        if not self._compose:
            return self._locate(texts)
        characters = tf.strings.unicode_split(texts, "UTF-8")
        composed, starts, ends = _composed(characters)
        found = self._locate(composed)
        return Located(
            found.ids, characters, tf.gather(starts, found.starts), tf.gather(ends, found.ends - 1)
        )

    def _locate(self, texts: tf.Tensor) -> Located:
        words, characters = self._words(texts), tf.strings.unicode_split(texts, "UTF-8")
        ids, offsets = self._pieces(words)
        # Without spaces, the normalised text is both the pieces in a row and the normalised
        # characters in a row. Counting its bytes both ways tells where each piece came from.
        word_ends = tf.cumsum(tf.cast(tf.strings.length(words.values), tf.int64))
        word_starts = tf.pad(word_ends, [[1, 0]])
        firsts = offsets.flat_values + tf.gather(word_starts, offsets.values.value_rowids())
        lasts = tf.concat([firsts, word_starts[-1:]], 0)[1:] - 1
        alone = tf.strings.regex_replace(self._normalize(characters.values), " ", "")
        character_ends = tf.cumsum(tf.cast(tf.strings.length(alone), tf.int64))
        starts, ends = (_count_up_to(character_ends, each) for each in (firsts, lasts))
        ends += 1
        if self._strip_accents:
            # A Korean syllable comes apart, and only its last piece takes the accent.
            ends_character = tf.gather(character_ends, ends - 1) == lasts + 1
            ends = tf.where(ends_character, _past_accents(characters, ends), ends)
        return Located(ids, characters, starts, ends)

    def _normalize(self, texts: tf.Tensor) -> tf.Tensor:
        texts = tf.strings.regex_replace(texts, r"[\t\n\r\p{Z}]", " ")
        texts = tf.strings.regex_replace(texts, r"[\p{Cc}\p{Cf}\x{FFFD}]", "")
        texts = tf.strings.regex_replace(texts, _IDEOGRAPH, r" \0 ")
        if self._lower:
            texts = tf.strings.lower(texts, "utf-8")
        if self._strip_accents:
            texts = tensorflow_text.normalize_utf8(texts, "NFD")
            texts = tf.strings.regex_replace(texts, r"\p{Mn}", "")
        return texts

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        spaced = tf.strings.regex_replace(self._normalize(texts), _PUNCTUATION, r" \0 ")
        return tf.strings.split(spaced)

    def _pieces(self, words: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Returns the ids, and the byte of its word at which each piece starts."""
        # WordPiece's limit is in bytes, and the original's in characters.
        too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > LONGEST_WORD
        guarded = tf.where(too_long, "x" * (_LONGEST_WORD_BYTES + 1), words.values)
        ids, starts, _ = self._wordpiece.tokenize_with_offsets(guarded)
        return words.with_values(ids), words.with_values(starts)


def _mended(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def _composed(characters: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Composes the texts to NFC, and traces each character back as `composed_origins` does."""
    flat, text_of = characters.values, characters.value_rowids()
    is_first = tf.range(tf.size(flat, tf.int64)) == tf.gather(characters.row_starts(), text_of)
    opens = is_first | ~tf.strings.regex_full_match(flat, _MAY_JOIN)
    clusters = tf.RaggedTensor.from_row_starts(flat, tf.where(opens)[:, 0], validate=False)
    before = tf.strings.reduce_join(clusters, axis=1)
    after = tensorflow_text.normalize_utf8(before, "NFC")
    parts = tf.strings.unicode_split(after, "UTF-8")
    is_same, first, end = (
        tf.gather(each, parts.value_rowids())
        for each in (before == after, clusters.row_starts(), clusters.row_limits())
    )
    own = first + tf.ragged.range(parts.row_lengths()).values
    texts = tf.strings.unsorted_segment_join(after, text_of[opens], characters.nrows())
    return texts, tf.where(is_same, own, first), tf.where(is_same, own + 1, end)


def _past_accents(characters: tf.RaggedTensor, ends: tf.Tensor) -> tf.Tensor:
    """Moves each token's end past the accents that follow it. An ideograph takes none."""

    def are(pattern: str) -> tf.Tensor:
        return tf.strings.regex_full_match(characters.values, pattern)

    is_stop = ~are(r"[\p{Mn}\p{Cc}\p{Cf}\x{FFFD}]") | are(r"[\t\n\r]")
    stops = tf.sort(tf.concat([tf.where(is_stop)[:, 0], characters.row_splits], 0))
    next_stops = tf.gather(stops, tf.searchsorted(stops, ends))
    accent_ends = tf.pad(tf.where(are(r"\p{Mn}"))[:, 0] + 1, [[1, 0]])
    last_accents = tf.gather(accent_ends, _count_up_to(accent_ends, next_stops) - 1)
    return tf.where(tf.gather(are(_IDEOGRAPH), ends - 1), ends, tf.maximum(ends, last_accents))


def _count_up_to(ascending: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(ascending, values, "right", tf.int64)


def as_inputs(vocabulary: Vocabulary, segments: Sequence[tf.RaggedTensor]) -> dict[str, tf.Tensor]:
    """Makes the model's padded inputs of each segment's ids [windows, tokens]."""
    column = tf.ones([segments[0].nrows(), 1], tf.int64)
    parts = [column * vocabulary.cls_id]
    for segment in segments:
        parts += [segment, column * vocabulary.sep_id]
    ids = tf.concat(parts, 1)
    real = tf.sequence_mask(ids.row_lengths())
    in_first = tf.sequence_mask(segments[0].row_lengths() + 2, tf.shape(real)[1])
    in_second = real & ~in_first & bool(vocabulary.template.second_segment_id)
    inputs = {"input_ids": ids.to_tensor(), "input_mask": real, "segment_ids": in_second}
    return {name: tf.cast(values, tf.int32) for name, values in inputs.items()}


def in_batches(function: Callable[[_Tensors], _Tensors], windows: _Tensors) -> dict[str, tf.Tensor]:
    """Applies `function` to a few windows at a time, so that its memory stays bounded.

    Its inputs and outputs have a row for each window. The first input is [windows, length].
    """
    count, length = tf.unstack(tf.shape(next(iter(windows.values()))), 2)
    size = tf.maximum(_TOKENS_AT_ONCE // tf.maximum(length, 1), 1)

    @tf.function(autograph=False)
    def run_batch(number: tf.Tensor) -> _Tensors:
        rows = slice(number * size, (number + 1) * size)
        return function({name: values[rows] for name, values in windows.items()})

    def step(number: tf.Tensor, done: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, object]:
        outputs = run_batch(number)
        return number + 1, {name: done[name].write(number, outputs[name]) for name in done}

    batches = tf.maximum(divide_up(count, size), 1)
    kinds = run_batch.get_concrete_function(tf.TensorSpec([], tf.int32)).structured_outputs
    empty = {
        name: tf.TensorArray(kind.dtype, batches, element_shape=kind.shape, infer_shape=False)
        for name, kind in kinds.items()
    }
    _, done = tf.while_loop(
        lambda number, _: number < batches, step, (tf.constant(0), empty), parallel_iterations=1
    )
    return {name: parts.concat() for name, parts in done.items()}


def equally_many(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns both inputs, once the graph has checked that their sizes agree."""
    message = "Both inputs need the same number of texts."
    with tf.control_dependencies([tf.assert_equal(tf.size(first), tf.size(second), message)]):
        return tf.identity(first), tf.identity(second)


def cut(values: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.RaggedTensor:
    """Makes a row `values[start:end]` for each start and end."""
    return tf.gather(values, tf.ragged.range(starts, ends))


def divide_up(number: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    return -(-number // tf.maximum(divisor, 1))


def text_windows(
    texts: Sequence[tf.RaggedTensor], room: int, rule: LengthRule
) -> tuple[list[tf.RaggedTensor], tf.Tensor, tf.Tensor]:
    """Does `LengthRule.fit`. Returns the segments, their examples, and which examples were cut."""
    repeated = rule.repeated_tokens(room)
    prompts, texts = texts[0][:, :repeated], [texts[0][:, repeated:], *texts[1:]]
    lengths = tf.stack([text.row_lengths() for text in texts])
    sizes = _share(lengths, room - repeated, rule)
    excess = (lengths - sizes) * int(rule.slides)
    if rule.long_text == "windows":
        excess *= tf.one_hot(tf.argmax(lengths), len(texts), axis=0, dtype=tf.int64)
    steps = tf.reduce_max(divide_up(excess, sizes - sizes // 4), 0)
    numbers = tf.ragged.range(steps + 1)
    example_index = numbers.value_rowids()

    segments = []
    for number, text in enumerate(texts):
        strides = excess[number] / tf.maximum(steps, 1)
        start, end, size, stride = (
            tf.gather(each, example_index)
            for each in (text.row_starts(), text.row_limits(), sizes[number], strides)
        )
        start += tf.cast(tf.round(tf.cast(numbers.values, tf.float64) * stride), tf.int64)
        head = rule.head_length(size)
        halves = cut(text.values, start, start + head), cut(text.values, end - size + head, end)
        segments.append(tf.concat(halves, 1))
    segments[0] = tf.concat([tf.gather(prompts, example_index), segments[0]], 1)
    return segments, example_index, tf.reduce_any(lengths > sizes + excess, 0)


def _share(lengths: tf.Tensor, room: int, rule: LengthRule) -> tf.Tensor:
    if lengths.shape[0] == 1:
        return tf.minimum(lengths, room)
    odd = tf.cast((lengths[0] > lengths[1]) | (not rule.favours_longer), tf.int64)
    first = tf.minimum(lengths[0], tf.maximum(room - lengths[1], (room + odd) // 2))
    return tf.stack([first, tf.minimum(lengths[1], room - first)])
