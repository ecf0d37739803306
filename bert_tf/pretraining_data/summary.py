"""Counts what went into the records, and says when that looks wrong."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.pretraining_data import planning
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards
from bert_tf.tokenization.unknown_words import warn_if_often_unknown

_log = get_logger(__name__)


@dataclasses.dataclass
class Counts:
    """Counts for the training records and the held-out ones, and each language's tokens."""

    train: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    held_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    languages: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)

    def add(self, held_out: bool, counts: Mapping[str, int], language: int | None = None) -> None:
        (self.held_out if held_out else self.train).update({k: int(n) for k, n in counts.items()})
        if language is not None and not held_out:
            self.languages[language] += counts["tokens"]


def count_records(features: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {
        "records": len(features["input_ids"]),
        "length": int(np.count_nonzero(features["input_mask"])),
        "predictions": int(np.count_nonzero(features["masked_lm_weights"])),
        "random_next": int(np.count_nonzero(features["next_sentence_labels"])),
    }


@dataclasses.dataclass(frozen=True)
class RecordSet:
    """The records for training, or the held-out ones. The last two are None without pairs."""

    files: list[Path]
    records: int
    documents: int
    sentences: int
    tokens: int
    unknown_share: float
    tokens_per_record: float
    predictions_per_record: float
    random_next_share: float | None
    cut_share: float | None

    def __repr__(self) -> str:
        text = (
            f"Wrote {self.records:,} records to {name_some(list(map(str, self.files)), 2)}\n"
            f"  from {self.documents:,} documents, {self.sentences:,} sentences and "
            f"{self.tokens:,} tokens ({self.unknown_share:.2%} [UNK])\n"
            f"  {self.tokens_per_record:.1f} tokens and {self.predictions_per_record:.1f} "
            "predictions a record"
        )
        if self.random_next_share is not None:
            text += f", {self.random_next_share:.1%} random next"
            text += f", {self.cut_share:.1%} of the paired tokens cut to fit"
        return text


@dataclasses.dataclass(frozen=True)
class RecordsSummary:
    """What was written, with each language's share of the tokens before and after sampling."""

    train: RecordSet
    held_out: RecordSet | None
    language_shares: dict[str, tuple[float, float]]

    def __repr__(self) -> str:
        lines = [repr(each) for each in (self.train, self.held_out) if each]
        for name, (before, after) in self.language_shares.items():
            lines.append(f"{name}: {before:.1%} of the tokens, sampled to {after:.1%}")
        return "\n".join(lines)


def summarise(counts: Counts, shards: Shards, options: RecordOptions) -> RecordsSummary:
    shares = {}
    if options.sampling_exponent != 1:
        languages = files.split_patterns(options.input_file)
        sizes = np.array([counts.languages[number] for number in range(len(languages))])
        factors = planning.sampling_factors(sizes, options.sampling_exponent)
        for name, share, factor in zip(languages, sizes / sizes.sum(), factors, strict=True):
            shares[name] = (float(share), float(share * factor))
    held_out = _record_set(counts.held_out, shards.held_out, options) if shards.held_out else None
    return RecordsSummary(_record_set(counts.train, shards.train, options), held_out, shares)


def _record_set(counts: Mapping[str, int], paths: list[Path], options: RecordOptions) -> RecordSet:
    records, has_pairs = counts["records"], options.sentence_pairs
    return RecordSet(
        files=paths,
        records=records,
        documents=counts["documents"],
        sentences=counts["sentences"],
        tokens=counts["tokens"],
        unknown_share=counts["unknown"] / counts["tokens"],
        tokens_per_record=counts["length"] / records,
        predictions_per_record=counts["predictions"] / records,
        random_next_share=counts["random_next"] / records if has_pairs else None,
        cut_share=_share_cut(counts, options) if has_pairs else None,
    )


def _share_cut(counts: Mapping[str, int], options: RecordOptions) -> float:
    specials = (options.max_seq_length - options.room) * counts["records"]
    return 1 - (counts["length"] - specials) / counts["gathered"]


def warn_if_wrong(summary: Counts, options: RecordOptions, sentences: Iterable[str]) -> None:
    """Warns of records that will teach little. `sentences` are a sample of the corpus."""
    counts = summary.train
    warn_if_often_unknown(
        options.tokenizer, counts["unknown"], counts["tokens"], "the corpus", sentences
    )
    if counts["unsegmented"] > 0.1 * counts["tokens"]:
        _log.warning(
            "--do_whole_word_mask does nothing for this Chinese text: it needs spaces between "
            "the words, and no --replay_original."
        )
    if round(options.max_seq_length * options.masked_lm_prob) > options.max_predictions_per_seq:
        _log.warning(
            "--max_predictions_per_seq=%d caps --masked_lm_prob; a full record would take %d.",
            options.max_predictions_per_seq,
            round(options.max_seq_length * options.masked_lm_prob),
        )
    if not options.sentence_pairs:
        return
    for name, side in (("corpus", counts), ("held-out text", summary.held_out)):
        if side["documents"] == 1:
            _log.warning(
                'The %s is one document, so its "random" texts come from the same document. '
                "Put a blank line between documents.",
                name,
            )
    random_next, cut = counts["random_next"] / counts["records"], _share_cut(counts, options)
    long_lines = counts["tokens"] / counts["sentences"] > 0.5 * options.room
    if random_next > 0.75 or (cut > 0.3 and long_lines):
        cause = "Lines are too long" if long_lines else "Documents are too short"
        remedy = "Split them into sentences with prepare_corpus, or make" if long_lines else "Make"
        _log.warning(
            "%s for next-sentence prediction: %.0f%% of the pairs are random, and %.0f%% of their "
            "tokens are cut. %s the records with --sentence_pairs=false and train with "
            "--nsp_weight=0.",
            cause,
            100 * random_next,
            100 * cut,
            remedy,
        )
