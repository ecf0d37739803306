"""Turns a corpus into shards of records, on this machine's cores or with another runner."""

import collections
import itertools
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import more_itertools
import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.base.workers import Workers
from bert_tf.checkpoints.model_files import find_vocab_file, with_added_tokens
from bert_tf.pretraining_data import planning, replay, summary
from bert_tf.pretraining_data.blocks import make_block
from bert_tf.pretraining_data.documents import (
    Bundle,
    BundleEntry,
    CorpusFile,
    choose_held_out,
    corpus_files,
    read_bundles,
    sample_sentences,
    tokenize_bundle,
)
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.planning import Block
from bert_tf.pretraining_data.shards import (
    RecordNotes,
    Shards,
    drafts_of,
    notes_path,
    outdated_shards,
)
from bert_tf.pretraining_data.summary import Counts
from bert_tf.tokenization.tokenizer_files import load_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer

_BUNDLES_A_CALL = 16


def make_records(options: RecordOptions) -> summary.RecordsSummary:
    """Tokenizes a corpus, and writes its sentences as paired and masked records."""
    corpus = corpus_files(files.match_groups(options.input_file, "input_file"))
    vocab_file = find_vocab_file(options.vocab_file)
    shards = options.shards
    tokenizer = load_tokenizer(vocab_file, options.tokenizing.casing)
    tokenizer = with_added_tokens(tokenizer, options.tokenizing.add_tokens)
    options = _for_tokenizer(options, tokenizer)
    notes = RecordNotes(
        vocab_file=str(vocab_file.absolute()),
        vocab_fingerprint=tokenizer.vocabulary.fingerprint,
        do_lower_case=tokenizer.do_lower_case,
        strip_accents=tokenizer.strip_accents,
        normalize_nfc=tokenizer.normalize_nfc,
        do_whole_word_mask=options.do_whole_word_mask,
        masked_lm_prob=options.masked_lm_prob,
    )
    with files.claimed(shards.train[0]) as scratch:
        outdated = outdated_shards(shards)
        options = options.replace(held_out_digests=choose_held_out(corpus, options))
        counts = _run(corpus, options, shards, notes, scratch)
        for path in outdated:
            path.unlink()
            notes_path(path).unlink()
    summary.warn_if_wrong(counts, options, sample_sentences(corpus, options.encoding))
    return summary.summarise(counts, shards, options)


def _for_tokenizer(options: RecordOptions, tokenizer: Tokenizer) -> RecordOptions:
    if options.replay_original and not tokenizer.is_wordpiece:
        raise UserError("--replay_original needs a WordPiece vocabulary, as the original does.")
    if not tokenizer.vocabulary.template.second_segment_id:
        options = options.with_defaults(sentence_pairs=False)
        if options.sentence_pairs:
            raise UserError(
                "This vocabulary's model has no next-sentence task. Leave out --sentence_pairs."
            )
    return options.replace(tokenizer=tokenizer)


def _run(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    shards: Shards,
    notes: RecordNotes,
    scratch: Path,
) -> summary.Counts:
    if options.runner == "beam":
        from bert_tf.pretraining_data import beam_runner

        return beam_runner.run(corpus, options, shards, notes, scratch)
    with drafts_of(shards, notes) as drafts:
        if options.replay_original:
            return replay.run(corpus, options, drafts)
        return _run_locally(corpus, options, drafts, scratch)


def _run_locally(
    corpus: Sequence[CorpusFile], options: RecordOptions, drafts: Shards, scratch: Path
) -> Counts:
    """Tokenizes to a scratch file, and then pairs and masks block by block."""
    summary, store = Counts(), scratch / "tokens"
    with Workers(options.num_workers, options) as workers:
        table = _tokenize_corpus(corpus, options, workers, store, summary)
        planning.check_table(table, options)
        planning.check_disk_space_for_table(table, options, drafts)
        offsets = np.cumsum(table["size"]) - table["size"]
        places = np.stack([table["file"], offsets, table["size"]], axis=1)
        orders = (
            (block, store, places[block.bundles].tolist(), len(drafts.side(block.held_out)))
            for block in planning.plan_blocks(table, options)
        )
        tokens = planning.expected_tokens(table, options)
        with progress_bar("Making records", total=tokens, unit="token", unit_scale=True) as bar:
            for held_out, pieces, counts in workers.map(_make_stored_block, orders):
                drafts.append(held_out, pieces)
                summary.add(held_out, counts)
                bar.update(counts["source_tokens"])
    return summary


def _tokenize_corpus(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    workers: Workers[RecordOptions],
    store: Path,
    summary: Counts,
) -> np.ndarray:
    sizes = [file.path.stat().st_size for file in corpus]
    entries = array("q")
    bar = progress_bar("Tokenizing", total=sum(sizes), unit="B", unit_scale=True)
    with bar, store.open("wb") as stored:

        def bundles() -> Iterator[Bundle]:
            for file, left in zip(corpus, sizes, strict=True):
                for bundle in read_bundles(file, options):
                    read = min(left, sum(len(part.text.encode()) for part in bundle.stretches))
                    bar.update(read)
                    left -= read
                    yield bundle
                bar.update(left)

        calls = more_itertools.chunked(bundles(), _BUNDLES_A_CALL)
        for entry, data, counts in itertools.chain.from_iterable(workers.map(_tokenize, calls)):
            entries.extend(entry)
            stored.write(data)
            summary.add(bool(entry.held_out), counts, entry.language)
    return np.frombuffer(entries, planning.ENTRY_TYPE)


def _tokenize(
    options: RecordOptions, bundles: list[Bundle]
) -> list[tuple[BundleEntry, bytes, collections.Counter[str]]]:
    return [tokenize_bundle(bundle, options) for bundle in bundles]


def _make_stored_block(
    options: RecordOptions, order: tuple[Block, Path, list[list[int]], int]
) -> tuple[bool, list[bytes], collections.Counter[str]]:
    block, store, places, num_shards = order
    bundles = []
    with store.open("rb") as stored:
        for file, offset, size in places:
            stored.seek(offset)
            bundles.append((file, stored.read(size)))
    return block.held_out, *make_block(block, bundles, options, num_shards)
