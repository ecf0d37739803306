"""Learns a WordPiece vocabulary from a corpus's word counts, with tensorflow-text's learner."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bert_tf.base import files, guard, startup
from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, PathName, Patterns, option, workers_option
from bert_tf.base.workers import Workers, batched_by_size
from bert_tf.pretraining_data.blocks import sampling_factors
from bert_tf.pretraining_data.documents import line_size, read_sentences
from bert_tf.pretraining_data.options import SAMPLING_HELP
from bert_tf.tokenization.tokenizer_files import casing_file, save_wordpiece
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS, Vocabulary
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.tokenization.words import WordSplitter, compose, split_chunks, stands_alone

_log = get_logger(__name__)

_CASING_KEYS = {"do_lower_case", "strip_accents", "normalize_nfc", "tokenizer_class"}
_CHARACTERS_A_CALL = 1_000_000
_MOST_COUNTED = 2_000_000  # Distinct words of each language, which bounds the memory.
_LONGEST_PIECE = 50
_MOST_LEARNT = 1_000_000  # Distinct words, with which the learner's time grows.
_COVERAGE = 0.9995  # Rarer characters get in only while they are cheap.
_CHEAP_SHARE = 0.5
_CLOSE_ENOUGH = 0.97
_LEAST_THRESHOLD = 1.5  # Below it every word is a piece, and none is learnt for unseen words.


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabOptions(EncodingOptions):
    """The options of `train_vocab`."""

    input_file: Patterns = option(REQUIRED, "Text: names, globs or folders, joined by commas.")
    output_file: PathName = guard.output_option(
        REQUIRED,
        "The vocab.txt to write. Its casing is saved beside it.",
        side_files=[guard.SideFile(casing_file, _CASING_KEYS)],
    )
    vocab_size: int = option(30_000, "The number of tokens, with the five special ones.", 10)
    do_lower_case: bool = option(True, "Lower-case the text.")
    strip_accents: bool | None = option(
        None, "Remove accents. By default they are removed when the text is lower-cased."
    )
    normalize_nfc: bool = option(False, "Compose letters that are written in parts (Unicode NFC).")
    sampling_exponent: float = option(1.0, SAMPLING_HELP, 0, 1)
    num_workers: int | None = workers_option()


@dataclasses.dataclass(frozen=True)
class Coverage:
    words: int
    pieces_per_word: float
    unknown_share: float


@dataclasses.dataclass(frozen=True)
class VocabSummary:
    """What `train_vocab` wrote, with a `coverage` for each part of `input_file` that has text."""

    output_file: Path
    vocab_size: int
    do_lower_case: bool
    strip_accents: bool
    coverage: dict[str, Coverage]

    def __repr__(self) -> str:
        lines = [
            f"Wrote {self.vocab_size:,} tokens to {self.output_file}",
            f"Wrote do_lower_case {self.do_lower_case} and strip_accents {self.strip_accents} to "
            f"{casing_file(self.output_file)}",
        ]
        for name, each in self.coverage.items():
            lines.append(
                f"{name}: {each.words:,} words, {each.pieces_per_word:.2f} pieces per word, "
                f"{each.unknown_share:.2%} [UNK]"
            )
        return "\n".join(lines)


def train_vocab(options: VocabOptions) -> VocabSummary:
    """Counts a corpus's words, learns a vocabulary of them, and saves it with its casing."""
    output, lower = files.named_path(options.output_file), options.do_lower_case
    strip = lower if options.strip_accents is None else options.strip_accents
    counts = _count_words(options, WordSplitter(lower, strip))
    mixed = mix(counts, options.sampling_exponent)
    vocabulary = learn_vocabulary(mixed, options.vocab_size)
    tokenizer = Tokenizer(vocabulary, lower, strip, options.normalize_nfc)
    save_wordpiece(tokenizer, output)
    coverage = {}
    for name, words in zip(files.split_patterns(options.input_file), counts, strict=True):
        if not words:
            _log.warning("%s holds no text.", name)
            continue
        coverage[name] = _measure_coverage(tokenizer, words)
        if coverage[name].unknown_share > 0.05:
            _log.warning(
                "Over 5%% of %s is [UNK]. Raise --vocab_size, to hold its characters.", name
            )
    if len(tokenizer.vocabulary) < options.vocab_size:
        _log.warning("The corpus has too few words to fill --vocab_size=%d.", options.vocab_size)
    return VocabSummary(output, len(tokenizer.vocabulary), lower, strip, coverage)


def _measure_coverage(tokenizer: Tokenizer, words: Counter[str]) -> Coverage:
    pieces = unknown = 0
    for word, count in words.items():
        ids = tokenizer.encode(word)
        pieces += count * len(ids)
        unknown += count * ids.count(tokenizer.vocabulary.unk_id)
    return Coverage(words.total(), pieces / words.total(), unknown / pieces)


def _count_words(options: VocabOptions, splitter: WordSplitter) -> list[Counter[str]]:
    """Counts the words of each language."""
    languages = files.match_groups(options.input_file, "input_file")
    # Stripping accents takes every letter apart.
    composes = options.normalize_nfc and not splitter.strip_accents
    counts, forgotten = [Counter[str]() for _ in languages], 0
    bar = progress_bar("Counting", unit="word", unit_scale=True)
    with bar, Workers(options.num_workers, (splitter, composes)) as workers:
        for paths, total in zip(languages, counts, strict=True):
            lines = (line for path in paths for line in read_sentences(path, options.encoding))
            texts = map(" ".join, batched_by_size(lines, _CHARACTERS_A_CALL, line_size))
            for part in workers.map(_count, texts):
                total.update(part)
                bar.update(part.total())
                if len(total) > _MOST_COUNTED:
                    rare = total.most_common()[_MOST_COUNTED // 2 :]
                    forgotten += sum(total.pop(word) for word, _ in rare)
    if forgotten:
        _log.info("To bound memory, %d occurrences of the rarest words do not count.", forgotten)
    if not any(counts):
        raise UserError("--input_file holds no text.")
    return counts


def _count(how: tuple[WordSplitter, bool], text: str) -> Counter[str]:
    (splitter, composes), words = how, Counter[str]()
    for chunk, count in Counter(split_chunks(text)).items():
        for word in splitter.chunk_words(chunk):
            words[compose(word) if composes else word] += count
    return words


def mix(counts: Sequence[Counter[str]], exponent: float) -> dict[str, float]:
    """Joins the languages' counts, with each one's share in proportion to its size^exponent."""
    factors = sampling_factors(np.array([language.total() for language in counts]), exponent)
    mixed: dict[str, float] = defaultdict(float)
    for language, factor in zip(counts, factors.round(9).tolist(), strict=True):
        for word, count in language.items():
            mixed[word] += count * factor
    return dict(mixed)


def learn_vocabulary(counts: Mapping[str, float], size: int) -> Vocabulary:
    """Learns `size` tokens from word counts, or fewer if every word is one by then."""
    startup.import_tensorflow()
    with startup.quietly():
        from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    by_count = sorted(counts, key=lambda word: (-counts[word], word))
    alphabet = _choose_alphabet(counts, size - len(SPECIAL_TOKENS))
    # The learner would add a "##" form of each ideograph and punctuation mark, which no word has.
    letters = {character for character in alphabet if not stands_alone(character)}
    fixed = [*SPECIAL_TOKENS, *sorted(alphabet), *(f"##{letter}" for letter in sorted(letters))]
    words = [word for word in by_count if len(word) <= _LONGEST_PIECE and letters >= set(word)]
    weighted = [(word, counts[word]) for word in words[:_MOST_LEARNT]]
    params = learner.Params(
        **dict.fromkeys(learner.Params._fields)
        | {"num_iterations": 4, "max_token_length": _LONGEST_PIECE, "reserved_tokens": fixed}
        | {"include_joiner_token": True, "joiner": "##"}
    )
    learn = functools.partial(learner.learn_with_thresh, weighted, params=params)
    tokens = fixed
    if weighted and size > len(fixed):
        guess = 2 * weighted[min(size - len(fixed), len(weighted) - 1)][1]
        tokens = _search_threshold(learn, guess, fixed, size)
    filled = dict.fromkeys(tokens + [word for word in by_count if len(word) <= _LONGEST_PIECE])
    return Vocabulary(list(filled)[:size])


def _choose_alphabet(counts: Mapping[str, float], room: int) -> list[str]:
    """Picks the commonest characters that fit. A letter takes two tokens: "a" and "##a"."""
    frequencies: dict[str, float] = defaultdict(float)
    for word, count in counts.items():
        for character in word:
            frequencies[character] += count
    alphabet, used, uncovered = [], 0, sum(frequencies.values())
    negligible = (1 - _COVERAGE) * uncovered
    for character in sorted(frequencies, key=lambda c: (-frequencies[c], c)):
        used += 1 if stands_alone(character) else 2
        if used > (room if uncovered > negligible else _CHEAP_SHARE * room):
            break
        alphabet.append(character)
        uncovered -= frequencies[character]
    return alphabet


def _search_threshold(
    learn: Callable[[float], list[str]], threshold: float, fixed: list[str], size: int
) -> list[str]:
    """Tries thresholds for the count of a piece, and returns the largest vocabulary that fits.

    The number of pieces is nearly a power of the threshold, so a few tries do where the
    learner's own bisection takes some twenty.
    """
    best, wanted = fixed, size - len(fixed)
    too_low, too_high = 0.0, math.inf
    for _ in progress_bar("Learning", range(12), unit="try"):
        threshold = max(threshold, _LEAST_THRESHOLD)
        tokens = learn(threshold)
        pieces = len(tokens) - len(fixed)
        if pieces > wanted:
            too_low = threshold
        else:
            best, too_high = max(best, tokens, key=len), threshold
            if pieces >= _CLOSE_ENOUGH * wanted or threshold == _LEAST_THRESHOLD:
                break
        if too_high - too_low < 0.5:
            break
        threshold *= (max(pieces, 1) / (wanted * (1 + _CLOSE_ENOUGH) / 2)) ** 1.3
        if too_low and too_high < math.inf and not too_low < threshold < too_high:
            threshold = math.sqrt(too_low * too_high)
    return best
