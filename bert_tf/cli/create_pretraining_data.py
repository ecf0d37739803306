"""The `create_pretraining_data` command."""

import numpy as np
from absl import flags

from bert_tf import files
from bert_tf.checkpoints.tokenizer_files import Casing, find_vocab_file, load_tokenizer
from bert_tf.cli import shared_flags
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.errors import UserError, name_some
from bert_tf.records import local_runner, planning, replay, summary
from bert_tf.records.documents import corpus_files
from bert_tf.records.masking import LONGEST_SEQUENCE
from bert_tf.records.notes import RecordNotes
from bert_tf.records.options import RecordOptions
from bert_tf.records.shards import Shards, drafts_of, name_shards
from bert_tf.remote import RemotePath

_NOT_IN_THE_ORIGINAL = ("sentence_pairs", "eval_fraction", "sampling_exponent", "runner")


def define_flags(define: Definer) -> None:
    define.required(
        "input_file",
        "Text with a sentence a line and a blank line between documents: names, globs or "
        "folders, joined by commas.",
    )
    define.required("output_file", "The records' file, or several joined by commas.")
    define.required("vocab_file", "A vocab.txt, or a model's folder or name.")
    shared_flags.define_casing(define)
    shared_flags.define_encoding(define)
    define.count("max_seq_length", 128, "Tokens in a record.", least=5, most=LONGEST_SEQUENCE)
    define.count("max_predictions_per_seq", 20, "Masked tokens, at most.", most=LONGEST_SEQUENCE)
    define.number("masked_lm_prob", 0.15, "The share of tokens to predict.", most=1)
    define.number("short_seq_prob", 0.1, "The share of passes that make shorter pairs.", most=1)
    define.switch("do_whole_word_mask", False, "Mask a word's pieces together.")
    define.count("dupe_factor", 10, "Passes over the corpus, each with other pairs and masks.")
    shared_flags.define_seed(define)
    define.switch("sentence_pairs", True, "False makes one text a record, for --nsp_weight=0.")
    define.number("eval_fraction", 0.0, "The share of documents for OUTPUT_FILE.eval.", most=1)
    shared_flags.define_sampling(define)
    define.count("num_shards", None, "Write OUTPUT_FILE-00000-of-0000N and so on.", most=99_999)
    shared_flags.define_workers(define)
    define.choice("runner", "local", ("local", "beam"), "With beam, other flags go to Apache Beam.")
    define.text("beam_runner", None, "Beam's own --runner, such as FlinkRunner. By default local.")
    define.switch("replay_original", False, "Make the original's records one for one; slow.")


def run(values: flags.FlagValues, *beam_arguments: str) -> None:
    for name in _NOT_IN_THE_ORIGINAL:
        if values.replay_original and values[name].value != values[name].default:
            raise UserError(f"--replay_original cannot go with --{name}, which the original lacks.")
    if values.beam_runner and values.runner != "beam":
        raise UserError("--beam_runner needs --runner=beam.")
    corpus = corpus_files(files.match_groups(values.input_file, "input_file"))
    vocab_file = find_vocab_file(values.vocab_file)
    shards = name_shards(values.output_file, values.num_shards, values.eval_fraction > 0)
    if values.beam_runner and isinstance(shards.train[0], RemotePath):
        raise UserError("--beam_runner needs an --output_file in a folder that all workers mount.")
    files.check_outputs(shards.train + shards.held_out, [vocab_file, *(f.path for f in corpus)])
    tokenizer = load_tokenizer(vocab_file, from_flags(Casing, values))
    options = from_flags(
        RecordOptions, values, tokenizer=tokenizer, encoding=shared_flags.encoding(values)
    )
    notes = from_flags(
        RecordNotes,
        values,
        vocab_file=str(vocab_file.absolute()),
        vocab_fingerprint=tokenizer.vocabulary.fingerprint,
        do_lower_case=tokenizer.do_lower_case,
        strip_accents=tokenizer.strip_accents,
    )

    with files.claimed(shards.train[0]) as scratch, drafts_of(shards, notes) as drafts:
        if values.replay_original:
            found = replay.run(corpus, options, drafts)
        elif values.runner == "beam":
            from bert_tf.records import beam_runner

            pipeline = beam_runner.new_pipeline(
                values.beam_runner, values.num_workers, beam_arguments
            )
            found = beam_runner.run(corpus, options, drafts, scratch, pipeline)
        else:
            found = local_runner.run(corpus, options, drafts, scratch, values.num_workers)
    _report(found, shards, options, files.split_commas(values.input_file))


def _report(
    found: summary.Summary, shards: Shards, options: RecordOptions, languages: list[str]
) -> None:
    for counts, paths in ((found.train, shards.train), (found.held_out, shards.held_out)):
        if paths:
            print(f"Wrote {counts['records']:,} records to {name_some(list(map(str, paths)), 2)}")
            print(summary.describe(counts, options), flush=True)
    if options.sampling_exponent != 1:
        sizes = np.array([found.languages[number] for number in range(len(languages))])
        factors = planning.sampling_factors(sizes, options.sampling_exponent)
        for name, share, factor in zip(languages, sizes / sizes.sum(), factors, strict=True):
            print(f"{name}: {share:.1%} of the tokens, sampled to {share * factor:.1%}", flush=True)
    summary.warn_if_wrong(found, options)
