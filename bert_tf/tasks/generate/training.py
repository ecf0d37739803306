"""The options of `run_seq2seq`, and of the search for an output."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bert_tf.base import startup
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, internal, option
from bert_tf.checkpoints import source
from bert_tf.families.config import BertConfig
from bert_tf.formats.columns import Column
from bert_tf.formats.parallel import SourceTargets
from bert_tf.formats.table import TableOptions
from bert_tf.tasks.options import HoldOutOptions, LabelledDataOptions
from bert_tf.tokenization import spacing
from bert_tf.tokenization.tokenizer_files import save_wordpiece
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.tokenization.words import WordSplitter, compose

_MOST_BEAMS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerationOptions(Options):
    """Each is saved with a model that generates, and is then its default."""

    max_target_length: int | None = option(
        None, "The most tokens to generate, with the end mark. By default it fits the targets.", 2
    )
    num_beams: int | None = option(
        None, "The outputs that are searched at once. 1 is greedy. By default 4.", 1, _MOST_BEAMS
    )
    length_penalty: float | None = option(
        None, "Higher values favour longer generated outputs. By default 1.", -10, 10
    )
    no_repeat_ngram_size: int | None = option(
        None,
        "Let no run of so many tokens occur twice in a generated output. 0 allows all.",
        0,
        512,
    )

    @property
    def search_settings(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in GenerationOptions.describe() if name in self.given
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairOptions(GenerationOptions, TableOptions, LabelledDataOptions):
    source_column: Column | None = option(
        None, "The column of the text to read. By default it is inferred."
    )
    target_column: Column | None = option(None, "The column of the text to write.")
    target_lists: Literal["alternatives", "sentences"] | None = option(
        None, "What a list of targets is: several right outputs, or the parts of one."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairEvaluationOptions(PairOptions):
    target_file: PathName | None = option(None, "The targets, if the data has a source a line.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateOptions(PairOptions, HoldOutOptions):
    train_target_file: PathName | None = option(
        None, "The target for each line of --train_file, which then has a source a line."
    )
    dev_target_file: PathName | None = option(None, "The same for --dev_file.")
    decoder_layers: int | None = option(
        None, "The decoder's depth. By default the encoder's; fewer generate faster.", 1, 1000
    )
    position_embeddings: Literal["learned", "sinusoidal"] | None = option(
        None, "For a new model, where the default is sinusoidal. A trained one keeps its own."
    )
    vocab_size: int | None = option(
        None, "The size of the vocabulary that a new model learns. By default it fits the data.", 10
    )
    dropout: float | None = option(
        None, "The rate of dropout between layers. By default the config's.", 0, 0.9
    )
    label_smoothing: float = option(
        0.1, "The share of each target token that training spreads over all tokens.", 0, 0.9
    )
    # The training data and its sources' column, if they were read early for the vocabulary.
    already_read: Any = internal(None)

    def check(self) -> None:
        super().check()
        for flag in ("train", "dev"):
            if getattr(self, f"{flag}_target_file") and not getattr(self, f"{flag}_file"):
                raise UserError(f"--{flag}_target_file needs --{flag}_file.")
        if self.vocab_size and (self.vocab_file or self.init_checkpoint):
            raise UserError("--vocab_size is for a new model without --vocab_file. Leave it out.")

    def extended(self, tokenizer: Tokenizer) -> Tokenizer:
        if not (self.already_read and tokenizer.is_wordpiece):
            return tokenizer
        targets = (target for example in self.already_read[0].items for target in example.targets)
        return spacing.with_tokens_for(targets, tokenizer)

    def adapted(self, config: BertConfig, has_weights: bool) -> BertConfig:
        changes: dict[str, Any] = {
            "decoder_layers": self.decoder_layers
            or config.decoder_layers
            or config.num_hidden_layers
        }
        if self.position_embeddings:
            changes["position_embeddings"] = self.position_embeddings
        elif self.bert_size and not has_weights:
            changes["position_embeddings"] = "sinusoidal"
        for name, value in changes.items():
            if has_weights and getattr(config, name) not in (0, value):
                raise UserError(
                    f"--{name}={value}, but the trained model has {getattr(config, name)}. Leave "
                    "it out, or start a new model with --bert_size in another --output_dir."
                )
        if (earlier := source.earlier_run(self.folder)) and (begun := earlier.config()):
            # Its vocabulary may have outgrown --bert_config_file.
            changes["vocab_size"] = max(config.vocab_size, begun.vocab_size)
        if self.dropout is not None:
            changes["hidden_dropout_prob"] = self.dropout
        return dataclasses.replace(config, **changes)


# JOINED: What a run starts from when it is given no model: a vocabulary, and initial weights.

_log = get_logger(__name__)

_WORDS_FOR_A_TOKEN = 100
_VOCAB_SIZES = (6000, 32_000)


def learn_vocabulary(
    examples: Sequence[SourceTargets], options: GenerateOptions, folder: Path
) -> Path:
    """One for both sides. It keeps case by default, since outputs need it."""
    with startup.quietly():
        from bert_tf.pretraining_data import wordpiece_learner

    lower, strip = bool(options.do_lower_case), bool(options.strip_accents)
    composes, splitter = options.normalize_nfc is not False, WordSplitter(lower, strip)
    counts = collections.Counter[str]()
    for example in examples:
        counts.update(splitter.words(compose(example.source) if composes else example.source))
        counts.update(WordSplitter(lower, strip_accents=False).words(" ".join(example.targets)))
    size = options.vocab_size or int(np.clip(counts.total() // _WORDS_FOR_A_TOKEN, *_VOCAB_SIZES))
    if options.bert_config_file and not options.vocab_size:
        size = BertConfig.from_file(options.bert_config_file).vocab_size
    _log.info("Learning a vocabulary from %s words of sources and targets.", f"{counts.total():,}")
    vocabulary = wordpiece_learner.learn_vocabulary(counts, size)
    save_wordpiece(Tokenizer(vocabulary, lower, strip, composes), folder / "vocab.txt")
    return folder / "vocab.txt"


def initialize(model: Any, target_ids: np.ndarray) -> None:
    """Words start as long as the sinusoids, and each one's bias at its share of the targets."""
    words, config = model.target_embeddings, model.config
    drawn = words.numpy()
    if config.position_embeddings == "sinusoidal" and config.initializer_range:
        words.assign(drawn / drawn.std() / np.sqrt(config.hidden_size))
    counts = np.bincount(target_ids, minlength=config.vocab_size) + 1
    model.masked_lm.bias.assign(np.log(counts / counts.mean()).astype(np.float32))
