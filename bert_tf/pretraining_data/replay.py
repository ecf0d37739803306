"""Makes the original's records one for one: one random stream, one core, everything in memory."""

import functools
import itertools
import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.pretraining_data import blocks, documents
from bert_tf.pretraining_data.documents import CorpusFile, Counts, Document
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, encode_records

_RECORDS_AT_ONCE = 1024

_Masks = list[tuple[int, int]]  # Each masked position, and the id that stands there.


def run(corpus: Sequence[CorpusFile], options: RecordOptions, drafts: Shards) -> Counts:
    """Writes the records, making every random draw in the original's order."""
    counts, rng = Counter[str](), random.Random(options.random_seed)
    tokens, starts, shuffled = _read_corpus(corpus, options, counts)
    blocks.check_disk_space(len(tokens), len(starts) - 1, options, drafts)
    rng.shuffle(shuffled)
    distinct_ids = list(options.tokenizer.vocabulary.ids.values())

    def another_document(own: int) -> Document:
        for _ in range(10):
            if (drawn := rng.randint(0, len(shuffled) - 1)) != own:
                break
        return shuffled[drawn]

    examples = []
    turns = list(range(len(shuffled))) * options.dupe_factor
    for number in progress_bar("Making records", turns, unit="document"):
        another = functools.partial(another_document, number)
        for whole in blocks.sentence_pairs(starts, shuffled[number], another, options, rng):
            counts["gathered"] += whole[1] - whole[0] + whole[3] - whole[2]
            spans = _cut_to_length(whole, options.room, rng)
            first, second = tokens[spans[0] : spans[1]], tokens[spans[2] : spans[3]]
            examples.append((spans, _draw_masks(first, second, distinct_ids, options, rng)))
    rng.shuffle(examples)

    padded = np.pad(np.array(tokens, np.int32), options.max_seq_length)
    for start in range(0, len(examples), _RECORDS_AT_ONCE):
        features = _features(padded, examples[start : start + _RECORDS_AT_ONCE], options)
        counts.update(blocks.count_records(features))
        records = encode_records(features)
        drafts.append(False, blocks.deal_records(records, start, len(drafts.train)))
    return {False: counts, True: Counter()}


def _read_corpus(
    corpus: Sequence[CorpusFile], options: RecordOptions, counts: Counter[str]
) -> tuple[list[int], list[int], list[Document]]:
    """Returns all tokens, sentence starts and documents. As in the original, these span files."""
    tokens: list[int] = []
    starts, boundaries = [0], {0}
    for file in corpus:
        for line in documents.read_sentences(file.path, options.encoding):
            if not line:
                boundaries.add(len(starts) - 1)
            elif ids := options.tokenizer.encode(line):
                tokens += ids
                starts.append(len(tokens))
                if options.do_whole_word_mask:
                    counts["unsegmented"] += documents.count_ideographs(line)[0]
    if not tokens:
        raise UserError("--input_file holds no text.")
    ordered = sorted(boundaries | {len(starts) - 1})
    unknown = tokens.count(options.tokenizer.vocabulary.unk_id)
    counts.update(
        documents=len(ordered) - 1, sentences=len(starts) - 1, tokens=len(tokens), unknown=unknown
    )
    return tokens, starts, list(itertools.pairwise(ordered))


def _cut_to_length(spans: blocks.Spans, room: int, rng: random.Random) -> blocks.Spans:
    a, b = list(spans[:2]), list(spans[2:4])
    for _ in range(a[1] - a[0] + b[1] - b[0] - room):
        longer = a if a[1] - a[0] > b[1] - b[0] else b
        if rng.random() < 0.5:
            longer[0] += 1
        else:
            longer[1] -= 1
    return a[0], a[1], b[0], b[1], spans[4]


def _draw_masks(
    first: list[int],
    second: list[int],
    distinct_ids: list[int],
    options: RecordOptions,
    rng: random.Random,
) -> _Masks:
    vocabulary = options.tokenizer.vocabulary
    groups: list[list[tuple[int, int]]] = []
    for position, token in (*enumerate(first, 1), *enumerate(second, len(first) + 2)):
        if options.do_whole_word_mask and groups and vocabulary.tokens[token].startswith("##"):
            groups[-1].append((position, token))
        else:
            groups.append([(position, token)])
    rng.shuffle(groups)

    wanted = round((len(first) + len(second) + 3) * options.masked_lm_prob)
    budget = min(options.max_predictions_per_seq, max(1, wanted))
    masks: _Masks = []
    for group in groups:
        if len(masks) == budget:
            break
        for position, token in group if len(masks) + len(group) <= budget else ():
            if rng.random() < 0.8:
                token = vocabulary.mask_id
            elif rng.random() >= 0.5:
                token = distinct_ids[rng.randint(0, len(distinct_ids) - 1)]
            masks.append((position, token))
    return sorted(masks)


def _features(
    tokens: np.ndarray, examples: list[tuple[blocks.Spans, _Masks]], options: RecordOptions
) -> dict[str, np.ndarray]:
    features = blocks.lay_out(tokens, np.array([spans for spans, _ in examples]), options)
    slots = options.max_predictions_per_seq
    masks = np.array([masks + [(0, 0)] * (slots - len(masks)) for _, masks in examples], np.int32)
    positions, input_ids = masks[:, :, 0], features["input_ids"]
    used = positions > 0
    features["masked_lm_positions"] = positions
    features["masked_lm_ids"] = np.take_along_axis(input_ids, positions, axis=1) * used
    features["masked_lm_weights"] = used.astype(np.float32)
    input_ids[np.nonzero(used)[0], positions[used]] = masks[:, :, 1][used]
    return features
