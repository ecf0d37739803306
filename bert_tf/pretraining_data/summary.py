"""Counts what went into the records, and says when that looks wrong."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.pretraining_data import blocks
from bert_tf.pretraining_data.documents import Counts
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.tokenization.unknown_words import warn_if_often_unknown

_log = get_logger(__name__)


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


def summarise(counts: Counts, options: RecordOptions) -> RecordsSummary:
    def record_set(side: Mapping[str, int], paths: list[Path]) -> RecordSet:
        records, has_pairs = side["records"], options.sentence_pairs
        return RecordSet(
            files=paths,
            records=records,
            documents=side["documents"],
            sentences=side["sentences"],
            tokens=side["tokens"],
            unknown_share=side["unknown"] / side["tokens"],
            tokens_per_record=side["length"] / records,
            predictions_per_record=side["predictions"] / records,
            random_next_share=side["random_next"] / records if has_pairs else None,
            cut_share=_share_cut(side, options) if has_pairs else None,
        )

    shards, shares = options.shards, {}
    if options.sampling_exponent != 1:
        languages = files.split_patterns(options.input_file)
        sizes = np.array([counts[False][f"tokens of language {n}"] for n in range(len(languages))])
        factors = blocks.sampling_factors(sizes, options.sampling_exponent)
        for name, share, factor in zip(languages, sizes / sizes.sum(), factors, strict=True):
            shares[name] = (float(share), float(share * factor))
    held_out = record_set(counts[True], shards.held_out) if shards.held_out else None
    return RecordsSummary(record_set(counts[False], shards.train), held_out, shares)


def _share_cut(counts: Mapping[str, int], options: RecordOptions) -> float:
    specials = (options.max_seq_length - options.room) * counts["records"]
    return 1 - (counts["length"] - specials) / counts["gathered"]


def warn_if_wrong(sides: Counts, options: RecordOptions, sentences: Iterable[str]) -> None:
    """Warns of records that will teach little. `sentences` are a sample of the corpus."""
    counts = sides[False]
    warn_if_often_unknown(
        options.tokenizer, counts["unknown"], counts["tokens"], "the corpus", sentences
    )
    if counts["unsegmented"] > 0.1 * counts["tokens"]:
        _log.warning(
            "--do_whole_word_mask does nothing for this Chinese text: it needs spaces between "
            "the words, and no --replay_original."
        )
    wanted = round(options.max_seq_length * options.masked_lm_prob)
    if wanted > options.max_predictions_per_seq:
        _log.warning(
            f"--max_predictions_per_seq={options.max_predictions_per_seq} caps --masked_lm_prob; "
            f"a full record would take {wanted}."
        )
    if not options.sentence_pairs:
        return
    for name, side in (("corpus", counts), ("held-out text", sides[True])):
        if side["documents"] == 1:
            _log.warning(
                f'The {name} is one document, so its "random" texts come from the same document. '
                "Put a blank line between documents."
            )
    random_next, cut = counts["random_next"] / counts["records"], _share_cut(counts, options)
    long_lines = counts["tokens"] / counts["sentences"] > 0.5 * options.room
    if random_next > 0.75 or (cut > 0.3 and long_lines):
        cause = "Lines are too long" if long_lines else "Documents are too short"
        remedy = "Split them into sentences with prepare_corpus, or make" if long_lines else "Make"
        _log.warning(
            f"{cause} for next-sentence prediction: {random_next:.0%} of the pairs are random, and "
            f"{cut:.0%} of their tokens are cut. {remedy} the records with --sentence_pairs=false "
            "and train with --nsp_weight=0."
        )
