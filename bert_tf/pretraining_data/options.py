"""What the records should be like, and how they are made."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bert_tf.base import files, guard, options
from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, PathName, Patterns, group, internal, option
from bert_tf.checkpoints.model_files import TokenizerOptions
from bert_tf.pretraining_data.masking import LONGEST_SEQUENCE
from bert_tf.pretraining_data.shards import RecordNotes, Shards, name_shards
from bert_tf.tokenization.wordpiece import Tokenizer

_NOT_IN_THE_ORIGINAL = ("sentence_pairs", "eval_fraction", "sampling_exponent", "runner")
SAMPLING_HELP = (
    "Each part of --input_file is a language, weighted by its size to this power. Multilingual "
    "BERT used 0.7."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordOptions(EncodingOptions):
    """The options of `create_pretraining_data`."""

    input_file: Patterns = option(
        REQUIRED,
        "Text with a sentence a line and a blank line between documents: names, globs or folders, "
        "joined by commas.",
    )
    output_file: Patterns = guard.output_option(
        REQUIRED,
        "The records' file, or several joined by commas.",
        paths=lambda given: given.shards.all,
    )
    vocab_file: PathName = option(
        REQUIRED, "The vocabulary: a vocab.txt, or the folder or name of a model that has one."
    )
    tokenizing: TokenizerOptions = group(TokenizerOptions)
    max_seq_length: int = option(128, "The number of tokens in a record.", 5, LONGEST_SEQUENCE)
    max_predictions_per_seq: int = option(
        20, "The most tokens to mask in a record.", 1, LONGEST_SEQUENCE
    )
    masked_lm_prob: float = option(0.15, "The share of tokens to predict.", 0, 1)
    short_seq_prob: float = option(0.1, "The share of passes that make shorter pairs.", 0, 1)
    do_whole_word_mask: bool = option(False, "Mask all the pieces of a word together.")
    dupe_factor: int = option(
        10, "The number of passes over the corpus, each with other pairs and masks.", 1
    )
    random_seed: int = options.seed_option()
    sentence_pairs: bool = option(
        True,
        "Put two texts in each record. False puts one, for training with --nsp_weight=0, and is "
        "the default for a tokenizer that does not lay out pairs as BERT's does.",
    )
    eval_fraction: float = option(
        0.0, "The share of documents to hold out. Their records go to OUTPUT_FILE.eval.", 0, 1
    )
    sampling_exponent: float = option(1.0, SAMPLING_HELP, 0, 1)
    num_shards: int | None = option(
        None, "Write so many files, named OUTPUT_FILE-00000-of-0000N and so on.", 1, 99_999
    )
    num_workers: int | None = options.workers_option()
    runner: Literal["local", "beam"] = option(
        "local", "What makes the records. With beam, flags that are not listed go to Apache Beam."
    )
    beam_runner: str | None = option(
        None, "Beam's own runner, such as DaskRunner. By default Beam runs in this process."
    )
    beam_arguments: str | Sequence[str] = option(
        "", "More flags for Apache Beam, separated by spaces."
    )
    replay_original: bool = option(False, "Make the original's records one for one, slowly.")
    # Set once the vocabulary has been read.
    tokenizer: Tokenizer = internal(None)
    held_out_digests: frozenset[int] = internal(frozenset())

    @property
    def room(self) -> int:
        """The tokens of text in a record, beside [CLS] and each [SEP]."""
        return self.max_seq_length - (3 if self.sentence_pairs else 2)

    @property
    def output_name(self) -> Path:
        """The first name in --output_file, which stays whatever the number of shards."""
        return files.named_path(files.split_patterns(self.output_file)[0])

    @property
    def shards(self) -> Shards:
        return name_shards(self.output_file, self.num_shards, self.eval_fraction > 0)

    @property
    def notes(self) -> RecordNotes:
        return RecordNotes(
            vocab_file=str(self.vocab_file),
            vocab_fingerprint=self.tokenizer.vocabulary.fingerprint,
            do_lower_case=self.tokenizer.do_lower_case,
            strip_accents=self.tokenizer.strip_accents,
            normalize_nfc=self.tokenizer.normalize_nfc,
            do_whole_word_mask=self.do_whole_word_mask,
            masked_lm_prob=self.masked_lm_prob,
        )

    def check(self) -> None:
        super().check()
        for name in _NOT_IN_THE_ORIGINAL:
            if self.replay_original and getattr(self, name) != self.describe()[name].default:
                raise UserError(
                    f"--replay_original cannot go with --{name}, which the original lacks."
                )
        for name in ("beam_runner", "beam_arguments"):
            if getattr(self, name) and self.runner != "beam":
                raise UserError(f"--{name} needs --runner=beam.")
