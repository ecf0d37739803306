"""Counts what went into the records, and says when that looks wrong."""

import collections
import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from bert_tf.records.options import RecordOptions
from bert_tf.text.tokenizer import warn_if_often_unknown

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Summary:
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


def describe(counts: Mapping[str, int], options: RecordOptions) -> str:
    records = counts["records"]
    figures = [
        f"{counts['length'] / records:.1f} tokens and {counts['predictions'] / records:.1f} "
        "predictions a record"
    ]
    if options.sentence_pairs:
        figures.append(f"{counts['random_next'] / records:.1%} random next")
        figures.append(f"{_share_cut(counts, options):.1%} of the paired tokens cut to fit")
    return (
        f"  from {counts['documents']:,} documents, {counts['sentences']:,} sentences and "
        f"{counts['tokens']:,} tokens ({counts['unknown'] / counts['tokens']:.2%} [UNK])\n"
        f"  {', '.join(figures)}"
    )


def _share_cut(counts: Mapping[str, int], options: RecordOptions) -> float:
    specials = (options.max_seq_length - options.room) * counts["records"]
    return 1 - (counts["length"] - specials) / counts["gathered"]


def warn_if_wrong(summary: Summary, options: RecordOptions) -> None:
    counts = summary.train
    warn_if_often_unknown(options.tokenizer, counts["unknown"], counts["tokens"], "the corpus")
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
            *(cause, 100 * random_next, 100 * cut, remedy),
        )
