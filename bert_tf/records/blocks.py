"""Turns one block of tokenized bundles into shuffled, encoded records."""

import collections
import functools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.records import pairing, summary
from bert_tf.records.masking import Masker
from bert_tf.records.options import RecordOptions
from bert_tf.records.planning import Block
from bert_tf.records.tfrecord import encode_records
from bert_tf.records.token_store import CONTINUES_WORD, TokenizedText, join_bundles

# Positions handled at once: few enough for the arrays to stay in the processor's cache.
_SLICE_POSITIONS = 1 << 17


def make_block(
    block: Block, bundles: Sequence[tuple[int, bytes]], options: RecordOptions, num_shards: int
) -> tuple[list[bytes], collections.Counter[str]]:
    """The bytes for each shard, and counts for the summary. The block's number seeds it."""
    rng = np.random.default_rng([options.random_seed, block.number, 2])
    text = join_bundles(bundles)
    own = np.flatnonzero(text.bundle_numbers < len(bundles) - block.donors).tolist()
    whole = np.array(list(_spans(text, own, options, random.Random(rng.bytes(16)))))
    spans = rng.permutation(pairing.cut_to_length(whole, options.room, rng))
    counts = collections.Counter(
        gathered=int(np.sum(whole[:, [1, 3]] - whole[:, [0, 2]])),
        source_tokens=sum(
            text.starts[text.stretches[n][1]] - text.starts[text.stretches[n][0]] for n in own
        ),
    )

    masker = Masker(
        options.tokenizer.vocabulary,
        options.masked_lm_prob,
        options.max_predictions_per_seq,
        options.do_whole_word_mask,
    )
    segmented = text.tokens.max() >= CONTINUES_WORD
    tokens = np.pad(text.tokens, options.max_seq_length)
    records: list[bytes] = []
    step = _SLICE_POSITIONS // options.max_seq_length
    for start in range(0, len(spans), step):
        features = pairing.lay_out(tokens, spans[start : start + step], options)
        if segmented:
            features["continues_word"] = features["input_ids"] // CONTINUES_WORD
            features["input_ids"] %= CONTINUES_WORD
        lengths = features["input_mask"].sum(axis=1, dtype=np.int32)
        features |= masker.mask(features["input_ids"], lengths, rng, features.get("continues_word"))
        counts.update(summary.count_records(features))
        records += encode_records(features)
    shards = [records[(n - block.number) % num_shards :: num_shards] for n in range(num_shards)]
    return [b"".join(shard) for shard in shards], counts


def _spans(
    text: TokenizedText, own: list[int], options: RecordOptions, rng: random.Random
) -> Iterator[pairing.Spans]:
    if not options.sentence_pairs:
        for number in own:
            yield from pairing.single_texts(text.starts, text.stretches[number], options.room)
        return
    # Sorted by document, the stretches to avoid lie in one range, which a draw can skip.
    order = np.argsort(text.document_ids, kind="stable")
    by_document, ids = [text.stretches[number] for number in order], text.document_ids[order]
    lows, highs = (np.searchsorted(ids, text.document_ids, side) for side in ("left", "right"))

    def another_document(low: int, high: int) -> pairing.Document:
        if high - low == len(by_document):  # The corpus has no other.
            return rng.choice(by_document)
        drawn = rng.randrange(len(by_document) - (high - low))
        return by_document[drawn if drawn < low else drawn + high - low]

    for number in own:
        another = functools.partial(another_document, int(lows[number]), int(highs[number]))
        yield from pairing.sentence_pairs(
            text.starts, text.stretches[number], another, options, rng
        )
