"""Settles which config, tokenizer and starting weights a run uses, without TensorFlow."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName, option
from bert_tf.checkpoints import model_files, names, source
from bert_tf.checkpoints.model_files import TokenizerOptions
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig, architecture_differences, without_decoder
from bert_tf.families.registry import FAMILIES, best_family
from bert_tf.tokenization import spacing, tokenizer_files
from bert_tf.tokenization.tokenizer_files import Casing, read_vocabulary
from bert_tf.tokenization.wordpiece import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(TokenizerOptions):
    """The model to train: its starting weights, its architecture and its vocabulary."""

    init_checkpoint: PathName | None = option(
        None,
        "The starting weights: a checkpoint prefix or folder, an output_dir, or a Hugging Face "
        "folder or model name. The config, vocabulary and casing come with them.",
    )
    bert_config_file: PathName | None = option(
        None, "The architecture, as a bert_config.json or a config.json."
    )
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = option(
        None, "The architecture by its size, in place of a config file."
    )
    model_type: str | None = option(
        None,
        f"The family of a new --bert_size: one of {', '.join(FAMILIES)}. By default bert, but "
        f"adapt takes {best_family('mlm')} for the masked LM.",
    )
    vocab_file: PathName | None = option(
        None, "The vocabulary: a vocab.txt or a tokenizer.json, or a model's folder or name."
    )
    max_position_embeddings: int | None = option(
        None,
        "Let the model take sequences of so many tokens. New positions start as copies of the old.",
        minimum=1,
        maximum=100_000,
    )

    def check(self) -> None:
        super().check()
        if self.model_type not in (None, *FAMILIES):
            raise UserError(
                f"--model_type must be one of {', '.join(FAMILIES)}, not {self.model_type!r}."
            )


@dataclasses.dataclass(frozen=True)
class ModelPlan:
    """The model that a run trains, and how it differs from the starting weights, `init`."""

    config: BertConfig
    tokenizer: Tokenizer | None  # Pre-training can do without: its records are already ids.
    init: ModelSource | None
    # For each token that `init` lacks, the pieces that it cut that word into.
    new_tokens: Mapping[int, list[int]] = dataclasses.field(default_factory=dict)
    adds_positions: bool = False
    adds_averaging_block: bool = False
    kept_layers: Sequence[int] = ()  # The layers of `init` whose weights a shallower model takes.
    drops_dense_layers: bool = False  # Those that follow an embedding model's pooling.

    def check_length(self, length: int, origin: str) -> None:
        """Refuses sequences that are longer than the model has positions for."""
        positions = self.config.usable_positions
        if length > positions:
            raise UserError(
                f"{origin} is {length}, but the model has only {positions} positions "
                "(max_position_embeddings). Use shorter sequences, or train it with more."
            )


def plan_model(
    options: ModelOptions,
    output_dir: Path,
    *,
    records_vocab_file: Path | None = None,
    records_casing: Casing | None = None,
    markers: Sequence[str] = (),
    mean_in_cls: bool = False,
    extend_tokenizer: Callable[[Tokenizer], Tokenizer] = lambda tokenizer: tokenizer,
    adapt_config: Callable[[BertConfig, bool], BertConfig] = lambda c, _: without_decoder(c),
) -> ModelPlan:
    """Settles a run's model: by the options, else `init_checkpoint`, an earlier run or the records.

    Args:
        records_vocab_file, records_casing: What pre-training's records were made with.
        markers: For each id that the task needs past the vocabulary, a word to start it from. A
            marker has an embedding but no spelling, so no text can hold one.
        mean_in_cls: Adds a layer that puts the mean of all tokens into the [CLS] vector.
        extend_tokenizer: Adds the tokens that the task needs.
        adapt_config: Makes the task's architecture of the named one, and is told whether that has
            weights. By default any decoder is dropped.
    """
    named = options.init_checkpoint
    init = source.locate(named, "init_checkpoint") if named else None
    earlier = source.earlier_run(output_dir)
    models = [model for model in (init, earlier) if model]

    tokenizer = _choose_tokenizer(options, models, output_dir, records_vocab_file, records_casing)
    new_tokens, marker_rows = {}, {}
    if tokenizer:
        tokenizer = extend_tokenizer(tokenizer)
        new_tokens = _new_tokens(tokenizer, init, options.vocab_file)
        marker_rows = dict(enumerate(map(tokenizer.word_ids, markers), len(tokenizer.vocabulary)))

    config = _resized(_choose_config(options, models, tokenizer), options, new_tokens | marker_rows)
    if options.model_type not in (None, config.model_type):
        raise UserError(
            f"--model_type={options.model_type} is for a new model, but this one is "
            f"{config.family.title}. Leave it out, or give --bert_size in its place."
        )
    start = init.config() if init else None
    stored_rows = start.vocab_size if start else 0
    new_tokens |= {number: row for number, row in marker_rows.items() if number >= stored_rows}
    config = adapt_config(config, bool(models))
    averages = mean_in_cls and init is not None and list(init.pooling().pooling) != ["cls"]
    if mean_in_cls and "classifier_pooling" in config.family.config_defaults:  # It needs no layer.
        if not earlier:
            config = dataclasses.replace(config, classifier_pooling="mean" if averages else "cls")
        averages = False
    averages |= mean_in_cls and config.pooling == "last"  # Which is refused below.
    begun = (earlier.config() or config) if earlier else None  # It has that layer already.
    if averages and not (begun and begun.num_hidden_layers == config.num_hidden_layers):
        config = config.with_averaging_layer()

    adds_positions = bool(options.max_position_embeddings)
    if init:
        # A run that has begun may have grown its start, by flags that are not given again.
        may_grow = bool(earlier or new_tokens or adds_positions or averages)
        _check_architecture(config, _as_start(start or config, config, may_grow), init)
    if earlier:
        _check_architecture(config, begun or config, earlier)
    if tokenizer and len(tokenizer.vocabulary) > config.vocab_size:
        raise UserError(
            f"The vocabulary has {len(tokenizer.vocabulary)} tokens, but the model's vocab_size is "
            f"{config.vocab_size}. Give the --vocab_file that belongs to this model."
        )
    return ModelPlan(config, tokenizer, init, new_tokens, adds_positions, averages)


def _choose_tokenizer(
    options: ModelOptions,
    models: list[ModelSource],
    output_dir: Path,
    records_vocab_file: Path | None,
    records_casing: Casing | None,
) -> Tokenizer | None:
    """Loads the first vocabulary that is named or stored, and checks it against the others."""
    candidates = [model.vocab_file for model in models if model.vocab_file]
    if options.vocab_file:
        candidates.insert(0, model_files.find_vocab_file(options.vocab_file))
    if not candidates and records_vocab_file:
        candidates.append(records_vocab_file)
    if not candidates:
        if options.add_tokens:
            raise UserError("--add_tokens needs a vocabulary to add to. Give --vocab_file.")
        return None

    # An earlier run's own casing goes before that of what it started from.
    own = [m.vocab_file for m in models if m.vocab_file and source.lies_in(m, output_dir)]
    stated = [records_casing or Casing(), *map(tokenizer_files.stored_casing, own + candidates)]
    tokenizer = tokenizer_files.load_tokenizer(candidates[0], options.casing, _first_stated(stated))
    if not own and models and names.PRETRAINING.is_named_by(models[0].head_config()):
        tokenizer = tokenizer_files.as_pretrained(tokenizer, candidates[0])
    if own:  # A run keeps the tokens that it added, and the layout of its sequences.
        begun, start = read_vocabulary(own[0]), tokenizer.vocabulary
        differs = begun.added or len(begun) > len(start) or begun.template != start.template
        if differs and begun.tokens[: len(start)] == start.tokens:
            tokenizer = tokenizer_files.read_like(tokenizer, own[0])
    tokenizer = model_files.with_added_tokens(tokenizer, options.add_tokens)

    for other in candidates[1:]:
        theirs, ours = read_vocabulary(other).tokens, tokenizer.vocabulary.tokens
        # Filling the [unused] slots is the usual way to add words to a published model.
        changed = [old for old, new in zip(theirs, ours, strict=False) if old != new]
        if len(ours) < len(theirs) or not all(old.startswith("[unused") for old in changed):
            remedy = "Check --vocab_file and --init_checkpoint."
            if other in own:
                remedy = "To train another model, choose another --output_dir."
            raise UserError(
                f"{candidates[0]} is another vocabulary than {other}, which belongs to the weights "
                f"beside it. {remedy}"
            )
    return tokenizer


def _first_stated(casings: list[Casing]) -> Casing:
    """Takes case and accents from the first that states either, and NFC from the first with it."""
    stated = (c for c in casings if (c.do_lower_case, c.strip_accents) != (None, None))
    nfc = next((c.normalize_nfc for c in casings if c.normalize_nfc is not None), None)
    return dataclasses.replace(next(stated, Casing()), normalize_nfc=nfc)


def _new_tokens(
    tokenizer: Tokenizer, init: ModelSource | None, vocab_name: PathName | None
) -> dict[int, list[int]]:
    """Maps each id that was added to the starting vocabulary to its word's pieces there."""
    if not (tokenizer.vocabulary.added or spacing.spells_spacing(tokenizer.vocabulary)):
        return {}
    vocab_file = init.vocab_file if init else None
    if not vocab_file and vocab_name:
        vocab_file = model_files.find_vocab_file(vocab_name)
    if not vocab_file:
        return {}
    before = tokenizer_files.read_like(tokenizer, vocab_file)
    first = len(before.vocabulary)
    return dict(enumerate(map(before.word_ids, tokenizer.vocabulary.tokens[first:]), first))


def _choose_config(
    options: ModelOptions, models: list[ModelSource], tokenizer: Tokenizer | None
) -> BertConfig:
    # An earlier run's own config goes before that of the model it started from.
    stored = [config for model in reversed(models) if (config := model.config())]
    if options.bert_config_file and options.bert_size:
        raise UserError("Give --bert_config_file or --bert_size, not both.")
    if options.bert_config_file:
        return BertConfig.from_file(options.bert_config_file)
    if options.bert_size and stored:
        model_type = options.model_type or stored[0].model_type
        sized = BertConfig.from_size(options.bert_size, stored[0].vocab_size, model_type)
        return sized if architecture_differences(sized, stored[0]) else stored[0]
    if options.bert_size:
        if tokenizer is None:
            raise UserError("--bert_size needs --vocab_file, for the size of the vocabulary.")
        tokens = len(tokenizer.vocabulary)
        return BertConfig.from_size(options.bert_size, tokens, options.model_type or "bert")
    if stored:
        return stored[0]
    if models:
        raise UserError(f"{models[0].name} comes with no config. Give --bert_config_file.")
    raise UserError("Name a model: --init_checkpoint, --bert_config_file or --bert_size.")


def _resized(
    config: BertConfig, options: ModelOptions, new_tokens: Mapping[int, list[int]]
) -> BertConfig:
    """Returns the config with room for the new tokens and for `--max_position_embeddings`."""
    positions = options.max_position_embeddings or config.usable_positions
    if positions < config.usable_positions and options.init_checkpoint:
        raise UserError(
            f"--max_position_embeddings={positions}, but the model has {config.usable_positions} "
            "already. For shorter sequences, give --max_seq_length."
        )
    vocab_size = max(config.vocab_size, max(new_tokens, default=0) + 1)
    return dataclasses.replace(config.with_positions(positions), vocab_size=vocab_size)


def _as_start(start: BertConfig, config: BertConfig, may_grow: bool) -> BertConfig:
    """Brings `start` as near to `config` as loading can: it drops upper layers, or grows."""
    sizes = ("vocab_size", "max_position_embeddings") if may_grow else ()
    changes = {name: max(getattr(start, name), getattr(config, name)) for name in sizes}
    if config.num_hidden_layers <= start.num_hidden_layers + int(may_grow):
        changes["num_hidden_layers"] = config.num_hidden_layers
        changes["num_hidden_groups"] = min(start.num_hidden_groups, config.num_hidden_groups)
    return dataclasses.replace(start, **changes)


def _check_architecture(config: BertConfig, theirs: BertConfig, model: ModelSource) -> None:
    if differences := architecture_differences(config, theirs):
        raise UserError(
            f"This model differs from {model.config_file}: {'; '.join(differences)}. "
            "Check the config, --init_checkpoint and --output_dir."
        )
