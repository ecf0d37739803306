"""The `train_vocab` command."""

import collections
import logging

from absl import flags

from bert_tf import files
from bert_tf.checkpoints.tokenizer_files import casing_file, save_tokenizer
from bert_tf.cli import shared_flags
from bert_tf.cli.parsing import Definer
from bert_tf.cli.startup import start_tensorflow
from bert_tf.corpus import word_counts
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.words import WordSplitter

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    define.required("input_file", "Text: names, globs or folders, joined by commas.")
    define.required("output_file", "The vocab.txt to write. Its casing is saved beside it.")
    define.count("vocab_size", 30_000, "Tokens, with the five special ones.", least=10)
    shared_flags.define_casing(define, default=True)
    shared_flags.define_sampling(define)
    shared_flags.define_encoding(define)
    shared_flags.define_workers(define)


def run(values: flags.FlagValues) -> None:
    languages = files.match_groups(values.input_file, "input_file")
    output = files.named_path(values.output_file)
    files.check_outputs([output], [path for paths in languages for path in paths])
    lower = values.do_lower_case
    strip = lower if values.strip_accents is None else values.strip_accents
    counts = word_counts.count_words(
        languages, WordSplitter(lower, strip), shared_flags.encoding(values), values.num_workers
    )

    start_tensorflow()
    from bert_tf.corpus.vocab_learning import learn_vocabulary

    mixed = word_counts.mix(counts, values.sampling_exponent)
    tokenizer = Tokenizer(learn_vocabulary(mixed, values.vocab_size), lower, strip)
    save_tokenizer(tokenizer, output)
    print(f"Wrote {len(tokenizer.vocabulary):,} tokens to {output}")
    print(f"Wrote do_lower_case {lower} and strip_accents {strip} to {casing_file(output)}")
    for name, words in zip(files.split_commas(values.input_file), counts, strict=True):
        _report_fit(tokenizer, name, words)
    if len(tokenizer.vocabulary) < values.vocab_size:
        _log.warning("The corpus has too few words to fill --vocab_size=%d.", values.vocab_size)


def _report_fit(tokenizer: Tokenizer, name: str, words: collections.Counter[str]) -> None:
    if not words:
        _log.warning("%s holds no text.", name)
        return
    pieces = unknown = 0
    for word, count in words.items():
        ids = tokenizer.encode(word)
        pieces += count * len(ids)
        unknown += count * ids.count(tokenizer.vocabulary.unk_id)
    print(
        f"{name}: {words.total():,} words, {pieces / words.total():.2f} pieces per word, "
        f"{unknown / pieces:.2%} [UNK]",
        flush=True,
    )
    if unknown > 0.05 * pieces:
        _log.warning("Over 5%% of %s is [UNK]. Raise --vocab_size, to hold its characters.", name)
