"""Turns a corpus into shards of records, and says what went into them.

The corpus is read as bundles of documents and tokenized once (`documents`). For each pass the
bundles are shuffled into blocks, and a worker makes each block's records (`blocks`).
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import more_itertools
import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.base.workers import Workers
from bert_tf.checkpoints.model_files import find_vocab_file, with_added_tokens
from bert_tf.pretraining_data import blocks, documents, replay
from bert_tf.pretraining_data.documents import Bundle, BundleEntry, CorpusFile, Counts
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, drafts_of, notes_path, outdated_shards
from bert_tf.pretraining_data.summary import RecordsSummary, summarise, warn_if_wrong
from bert_tf.tokenization.tokenizer_files import load_tokenizer

_BUNDLES_A_CALL = 16


def make_records(options: RecordOptions) -> RecordsSummary:
    """Tokenizes a corpus, and writes its sentences as paired and masked records."""
    corpus = documents.corpus_files(files.match_groups(options.input_file, "input_file"))
    options, shards = _with_tokenizer(options), options.shards
    with files.claimed(shards.train[0]) as scratch:
        outdated = outdated_shards(shards)
        options = options.replace(held_out_digests=documents.choose_held_out(corpus, options))
        if options.runner == "beam":
            from bert_tf.pretraining_data import beam_runner

            counts = beam_runner.run(corpus, options, scratch)
        else:
            with drafts_of(shards, options.notes) as drafts:
                if options.replay_original:
                    counts = replay.run(corpus, options, drafts)
                else:
                    counts = _run_locally(corpus, options, drafts, scratch / "tokens")
        for path in outdated:
            path.unlink()
            notes_path(path).unlink()
    warn_if_wrong(counts, options, documents.sample_sentences(corpus, options.encoding))
    return summarise(counts, options)


def _with_tokenizer(options: RecordOptions) -> RecordOptions:
    """Loads the tokenizer, and settles the options that depend on it."""
    vocab_file = find_vocab_file(options.vocab_file)
    tokenizer = load_tokenizer(vocab_file, options.tokenizing.casing)
    tokenizer = with_added_tokens(tokenizer, options.tokenizing.add_tokens)
    if options.replay_original and not tokenizer.is_wordpiece:
        raise UserError("--replay_original needs a WordPiece vocabulary, as the original does.")
    if not tokenizer.vocabulary.template.second_segment_id:
        options = options.with_defaults(sentence_pairs=False)
        if options.sentence_pairs:
            raise UserError(
                "This vocabulary's model has no next-sentence task. Leave out --sentence_pairs."
            )
    return options.replace(tokenizer=tokenizer, vocab_file=vocab_file.absolute())


def _run_locally(
    corpus: Sequence[CorpusFile], options: RecordOptions, drafts: Shards, store: Path
) -> Counts:
    """Tokenizes the corpus into the file `store`, and then makes the records block by block."""
    counts: Counts = defaultdict(Counter)
    with Workers(options.num_workers, options) as workers:
        entries, calls = array("q"), more_itertools.chunked(_read(corpus, options), _BUNDLES_A_CALL)
        with store.open("wb") as stored:
            for entry, data, found in more_itertools.flatten(workers.map(_tokenize, calls)):
                entries.extend(entry)
                stored.write(data)
                counts[bool(entry.held_out)].update(found)
        table = np.frombuffer(entries, blocks.ENTRY_TYPE)
        blocks.check_table(table, options, drafts)

        ends = np.cumsum(table["size"])
        places = np.stack([table["file"], ends - table["size"], ends], axis=1)
        planned = blocks.plan_blocks(table, options, drafts)
        jobs = ((block, store, places[block.bundles].tolist()) for block in planned)
        tokens = counts[False]["tokens"] * options.dupe_factor + counts[True]["tokens"]
        with progress_bar("Making records", total=tokens, unit="token", unit_scale=True) as bar:
            for block, pieces, made in workers.map(_make_stored_block, jobs):
                drafts.append(block.held_out, pieces)
                counts[block.held_out].update(made)
                own = block.bundles[: len(block.bundles) - block.donors]
                bar.update(int(table["tokens"][own].sum()))
    return counts


def _read(corpus: Sequence[CorpusFile], options: RecordOptions) -> Iterator[Bundle]:
    """Yields the bundles of all files, with a progress bar."""
    sizes = [file.path.stat().st_size for file in corpus]
    with progress_bar("Tokenizing", total=sum(sizes), unit="B", unit_scale=True) as bar:
        for file, left in zip(corpus, sizes, strict=True):
            for bundle in documents.read_bundles(file, options):
                read = min(left, sum(len(part.text.encode()) for part in bundle.stretches))
                bar.update(read)
                left -= read
                yield bundle
            bar.update(left)


def _tokenize(
    options: RecordOptions, bundles: list[Bundle]
) -> list[tuple[BundleEntry, bytes, Counter[str]]]:
    return [documents.tokenize_bundle(bundle, options) for bundle in bundles]


def _make_stored_block(
    options: RecordOptions, job: tuple[blocks.Block, Path, list[list[int]]]
) -> tuple[blocks.Block, list[bytes], Counter[str]]:
    block, store, places = job
    bundles = [(file, files.read_range(store, start, end)) for file, start, end in places]
    return block, *blocks.make_block(block, bundles, options)
