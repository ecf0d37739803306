"""Turns a corpus into shards of records, and says what went into them.

The corpus is read as bundles of documents and tokenized once (`documents`). For each pass the
bundles are shuffled into blocks, and a worker makes each block's records (`blocks`).
"""

import dataclasses
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import more_itertools
import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.workers import Workers
from bert_tf.checkpoints.model_files import find_vocab_file, with_added_tokens
from bert_tf.pretraining_data import blocks, documents, replay
from bert_tf.pretraining_data.documents import Bundle, BundleEntry, CorpusFile, Counts
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, drafts_of, notes_path, outdated_shards
from bert_tf.tokenization.tokenizer_files import as_pretrained, load_tokenizer
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

_BUNDLES_A_CALL = 16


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


def make_records(options: RecordOptions) -> RecordsSummary:
    """Tokenizes a corpus, and writes its sentences as paired and masked records."""
    corpus = documents.corpus_files(files.match_groups(options.input_file, "input_file"))
    options, shards = _with_tokenizer(options), options.shards
    with files.claimed(options.output_name) as scratch:
        outdated = outdated_shards(shards)
        if options.runner == "beam":
            from bert_tf.pretraining_data import stages

            counts = stages.run(corpus, options, scratch)
        else:
            with drafts_of(shards, options.notes) as drafts:
                if options.replay_original:
                    counts = replay.run(corpus, options, drafts)
                else:
                    counts = _run_locally(corpus, options, drafts, scratch / "tokens")
        for path in outdated:
            path.unlink()
            notes_path(path).unlink()
    _warn_if_wrong(counts, options, documents.sample_sentences(corpus, options.encoding))
    return _summarise(counts, options)


def _with_tokenizer(options: RecordOptions) -> RecordOptions:
    """Loads the tokenizer, and settles the options that depend on it."""
    vocab_file = find_vocab_file(options.vocab_file)
    tokenizer = load_tokenizer(vocab_file, options.tokenizing.casing)
    tokenizer = with_added_tokens(tokenizer, options.tokenizing.add_tokens)
    if options.replay_original and not tokenizer.is_wordpiece:
        raise UserError("--replay_original needs a WordPiece vocabulary, as the original does.")
    options = options.with_defaults(sentence_pairs=_lays_out_pairs(tokenizer))
    if options.sentence_pairs and not _lays_out_pairs(as_pretrained(tokenizer, vocab_file)):
        raise UserError(
            "This vocabulary's model has no next-sentence task. Leave out --sentence_pairs."
        )
    return options.replace(tokenizer=tokenizer, vocab_file=vocab_file.absolute())


def _lays_out_pairs(tokenizer: Tokenizer) -> bool:
    template = tokenizer.vocabulary.template
    return bool(template.second_segment_id) and not template.cls_is_last


def _run_locally(
    corpus: Sequence[CorpusFile], options: RecordOptions, drafts: Shards, store: Path
) -> Counts:
    """Tokenizes the corpus into the file `store`, and then makes the records block by block."""
    counts: Counts = defaultdict(Counter)
    if options.eval_fraction:
        votes = (documents.votes_to_hold_out(options, file) for file in corpus)
        options = options.replace(held_out_digests=documents.choose_held_out(votes))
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


def _summarise(counts: Counts, options: RecordOptions) -> RecordsSummary:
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


def _warn_if_wrong(sides: Counts, options: RecordOptions, sentences: Iterable[str]) -> None:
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
