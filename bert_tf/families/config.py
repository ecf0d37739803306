"""A model's sizes and family, and their two spellings: Google's and Hugging Face's."""

import dataclasses
import os
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName
from bert_tf.base.settings import refusing_malformed
from bert_tf.families import positions
from bert_tf.families.bert import BERT
from bert_tf.families.family import Family
from bert_tf.families.registry import check_keys, family_of, is_encoder_decoder, may_have_stray_keys

# Layers and hidden size. Heads are 64 wide and the feed-forward layer is four times as wide.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}

# "gelu" is the tanh form in Google's files and the erf form in Hugging Face's.
_PLAIN_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "linear": "linear"}
_GOOGLE_ACTIVATIONS = {"gelu": "gelu_tanh", **_PLAIN_ACTIVATIONS}
_HUGGING_FACE_ACTIVATIONS = {
    "gelu": "gelu_erf",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    **_PLAIN_ACTIVATIONS,
}
ACTIVATIONS = ("gelu_tanh", "gelu_erf", *_PLAIN_ACTIVATIONS)

_MOST_LAYERS = 1_000
# Neither spelling has a key for these, so they are written only where they are not the default.
_OUR_OWN = ("position_embeddings", "decoder_layers", "shares_embeddings")
# A family has only those of these fields for which it states a default.
_PARTICULAR = (
    *("embedding_size", "num_hidden_groups", "position_buckets", "max_relative_positions"),
    *("local_attention", "local_layers", "global_rope_theta", "local_rope_theta"),
    "classifier_pooling",
)
_SHARES_EMBEDDINGS = "bert_tf_shares_embeddings"

# The fields that give weights their meaning, and the most that each may be. The others may change
# from run to run.
ARCHITECTURE = {
    "vocab_size": 10_000_000,
    "hidden_size": 1_000_000,
    "num_hidden_layers": _MOST_LAYERS,
    "num_attention_heads": 1_000_000,
    "intermediate_size": 1_000_000,
    "max_position_embeddings": 1_000_000,
    "type_vocab_size": 1_000_000,
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """A model's architecture: the fields of `bert_config.json`, and a few of our own.

    `model_type` names the family, and `hidden_act` is one of `ACTIVATIONS`. The first token has
    position `position_offset`. `position_embeddings` is "learned" or "sinusoidal". A decoder has
    the encoder's sizes, and with `shares_embeddings` its word embeddings.

    The fields from `embedding_size` on are those of some families, with transformers' meanings.
    `local_layers` numbers the layers in which a token sees only `local_attention` neighbours.
    """

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu_tanh"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    classifier_dropout: float = 0.1
    model_type: str = "bert"
    position_offset: int = 0
    position_embeddings: str = "learned"
    decoder_layers: int = 0
    shares_embeddings: bool = True
    embedding_size: int | None = None
    num_hidden_groups: int = 1
    position_buckets: int = -1
    max_relative_positions: int = -1
    local_attention: int = 128
    local_layers: tuple[int, ...] = ()
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    classifier_pooling: str = "cls"

    def __post_init__(self) -> None:
        object.__setattr__(self, "local_layers", tuple(self.local_layers))  # JSON makes it a list.
        for name, most in ARCHITECTURE.items():
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= most:
                raise UserError(
                    f"{name} must be a whole number from 1 to {most:,}, not {reprlib.repr(value)}."
                )
        for name in (
            "hidden_dropout_prob",
            "attention_probs_dropout_prob",
            "initializer_range",
            "layer_norm_eps",
            "classifier_dropout",
        ):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise UserError(f"{name} must be at least 0 and below 1, not {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise UserError(
                f"hidden_size {self.hidden_size} is not a multiple of "
                f"num_attention_heads {self.num_attention_heads}."
            )
        if self.hidden_act not in ACTIVATIONS:
            raise UserError(f"hidden_act must be one of {ACTIVATIONS}, not {self.hidden_act!r}.")
        family_of(self.model_type)
        if not 0 <= self.position_offset < self.max_position_embeddings:
            raise UserError("pad_token_id leaves none of the max_position_embeddings to use.")
        if self.position_embeddings not in ("learned", "sinusoidal"):
            raise UserError("position_embeddings must be learned or sinusoidal.")
        if type(self.decoder_layers) is not int or not 0 <= self.decoder_layers <= _MOST_LAYERS:
            raise UserError(f"decoder_layers must be a whole number from 0 to {_MOST_LAYERS:,}.")
        if self.decoder_layers and self.model_type != "bert":
            raise UserError(f"Only a BERT can have a decoder, but this is {self.family.title}.")
        self._check_particular_fields()

    def _check_particular_fields(self) -> None:
        for name in _PARTICULAR:
            value = getattr(self, name)
            if value != getattr(BertConfig, name) and name not in self.family.config_defaults:
                raise UserError(f"{self.family.title} has no {name}.")
        is_bucketed = self.position_buckets not in (-1, 0)
        limits = {
            "embedding_size": (self.word_size, 1, ARCHITECTURE["hidden_size"]),
            "num_hidden_groups": (self.num_hidden_groups, 1, self.num_hidden_layers),
            "max_relative_positions": (self.relative_reach, 1, 1_000_000),
            "position_buckets": (self.position_buckets if is_bucketed else 4, 4, 1_000_000),
            "local_attention": (self.local_attention, 2, 1_000_000),
        }
        for name, (value, least, most) in limits.items():
            if type(value) is not int or not least <= value <= most:
                raise UserError(
                    f"{name} must be a whole number from {least} to {most:,}, not "
                    f"{reprlib.repr(value)}."
                )
        if is_bucketed and self.position_buckets // 2 >= self.relative_reach - 1:
            raise UserError("position_buckets must be under twice max_relative_positions.")
        for name in ("global_rope_theta", "local_rope_theta"):
            if not isinstance(value := getattr(self, name), int | float) or not value > 0:
                raise UserError(f"{name} must be a number above 0, not {value!r}.")
        if self.classifier_pooling not in ("cls", "mean"):
            raise UserError("classifier_pooling must be cls or mean.")
        if self.family.attention == "rotary" and self.head_size % 2:
            raise UserError("hidden_size must give each attention head an even size.")

    @property
    def family(self) -> Family:
        return family_of(self.model_type)

    @property
    def usable_positions(self) -> int:
        """The most tokens in a sequence."""
        return self.max_position_embeddings - self.position_offset

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def word_size(self) -> int:
        """The width of the embeddings, before any projection."""
        return self.hidden_size if self.embedding_size is None else self.embedding_size

    @property
    def projects_embeddings(self) -> bool:
        return self.family.always_projects or self.word_size != self.hidden_size

    @property
    def distinct_layers(self) -> int:
        """How many of the encoder's layers have weights of their own."""
        return self.num_hidden_groups if self.family.shares_layers else self.num_hidden_layers

    def layer_at(self, depth: int) -> int:
        """The number of the weights that serve at this depth, counted from 0."""
        return depth * self.distinct_layers // self.num_hidden_layers

    def window(self, depth: int) -> int | None:
        """How far a token sees to each side in a local layer, or None in any other."""
        return self.local_attention // 2 if depth in self.local_layers else None

    def rope_theta(self, depth: int) -> float:
        return self.local_rope_theta if depth in self.local_layers else self.global_rope_theta

    @property
    def relative_reach(self) -> int:
        """The distance from which disentangled attention tells no positions apart."""
        is_stated = self.max_relative_positions not in (-1, 0)
        return self.max_relative_positions if is_stated else self.max_position_embeddings

    def relative_table(self) -> tuple[np.ndarray, tuple[int, int]]:
        """Returns each offset's row in the table that the layers share, and the table's shape."""
        if self.family.attention == "biased":
            return positions.bias_buckets(), (positions.BIAS_BUCKETS, self.num_attention_heads)
        is_exact = self.position_buckets < 1
        span = self.relative_reach if is_exact else self.position_buckets
        rows = positions.log_buckets(span, self.relative_reach, is_exact)
        return rows, (2 * span, self.hidden_size)

    @property
    def pooling(self) -> str:
        """What the pooler reads of a sequence: "cls", "last" or "mean"."""
        return "mean" if self.classifier_pooling == "mean" else self.family.pooling

    @property
    def is_pre_norm(self) -> bool:
        return self.family.norm_placement == "pre"

    def takes_segment(self, segment_id: int) -> bool:
        """Whether the model can be given this segment id. A family without segments ignores it."""
        return segment_id < self.type_vocab_size or not self.family.has_segments

    def with_layers(self, depths: Sequence[int]) -> "BertConfig":
        """The config of a model that keeps only the layers at these depths."""
        groups = len(set(map(self.layer_at, depths))) if self.family.shares_layers else 1
        local = tuple(new for new, old in enumerate(depths) if old in self.local_layers)
        return dataclasses.replace(
            self, num_hidden_layers=len(depths), num_hidden_groups=groups, local_layers=local
        )

    def with_positions(self, count: int) -> "BertConfig":
        """The config for sequences of so many tokens. Each distance keeps its meaning."""
        if count == self.usable_positions:
            return self
        reach = self.relative_reach if self.family.attention == "disentangled" else -1
        return dataclasses.replace(
            self, max_position_embeddings=count + self.position_offset, max_relative_positions=reach
        )

    def with_averaging_layer(self) -> "BertConfig":
        """The config with one more layer, in which `--few_shot` averages the tokens into [CLS]."""
        if self.family.shares_layers or self.is_pre_norm or self.pooling != "cls":
            raise UserError(
                f"--few_shot adds a post-norm layer of its own, which {self.family.title} has no "
                "place for. Leave it out, or start from a model of another family."
            )
        return dataclasses.replace(self, num_hidden_layers=self.num_hidden_layers + 1)

    @classmethod
    def from_size(cls, size: str, vocab_size: int, model_type: str = "bert") -> "BertConfig":
        """One of the published sizes of BERT, from "tiny" to "large", in any family."""
        if size not in SIZES:
            raise UserError(f"The size must be one of {', '.join(SIZES)}, not {size!r}.")
        family, (layers, hidden) = family_of(model_type), SIZES[size]
        fields: dict[str, Any] = {
            "hidden_size": hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": hidden // 64,
            "intermediate_size": 4 * hidden,
            "hidden_act": "gelu_tanh" if family is BERT else "gelu_erf",
        }
        if family.skips_positions:
            fields |= {"position_offset": 2, "max_position_embeddings": 514}
        fields = {**family.config_defaults, **fields, **family.size_config(fields)}
        return cls(vocab_size, model_type=model_type, **fields)

    @classmethod
    def from_file(cls, path: PathName) -> "BertConfig":
        """Reads Google's `bert_config.json` or Hugging Face's `config.json`."""
        path = files.named_path(path)
        content = files.read_json(path)
        hugging_face = bool({"model_type", "architectures"} & content.keys()) or (
            path.name == "config.json" and any(path.parent.glob("*.safetensors"))
        )
        try:
            with refusing_malformed("a value is of the wrong kind"):
                if is_encoder_decoder(content):
                    config = _read_encoder_decoder(content)
                else:
                    config = _read_encoder(content, hugging_face)
            _check_memory(config)
        except UserError as error:
            raise UserError(f"{path}: {error.shell_message}") from None
        has_strays = hugging_face and may_have_stray_keys(content)
        check_keys(content, config.family, _fields_of(config.family), path, has_strays)
        return config


def _fields_of(family: Family) -> list[str]:
    names = (field.name for field in dataclasses.fields(BertConfig))
    return [name for name in names if name not in _PARTICULAR or name in family.config_defaults]


def _check_memory(config: BertConfig) -> None:
    """Refuses weights too large for this machine's memory, which they always pass through."""
    rows = config.vocab_size + config.max_position_embeddings + config.type_vocab_size
    layers = config.distinct_layers + config.decoder_layers
    rows += layers * (4 * config.hidden_size + 2 * config.intermediate_size)
    size = 4 * rows * config.hidden_size
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        raise UserError(
            f"the weights alone would take {size / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB of memory. Check the sizes."
        )


def _read_encoder_decoder(content: dict[str, Any]) -> BertConfig:
    """Reads an `EncoderDecoderModel`'s config, whose halves must be alike but for their depth."""
    halves: list[Any] = [content.get("encoder"), content.get("decoder")]
    if not all(isinstance(half, dict) for half in halves):
        raise UserError("an encoder-decoder needs the configs of its encoder and its decoder.")
    for key in ("is_decoder", "add_cross_attention", "tie_word_embeddings"):
        if not halves[1].get(key, key == "tie_word_embeddings"):
            raise UserError(f"the decoder's {key} is false; only true is supported.")
    encoder, decoder = (_read_encoder(half, hugging_face=True) for half in halves)
    alike = {"model_type", *ARCHITECTURE, "hidden_act", "layer_norm_eps"} - {"num_hidden_layers"}
    if differing := sorted(n for n in alike if getattr(encoder, n) != getattr(decoder, n)):
        raise UserError(
            f"the encoder and the decoder differ in {', '.join(differing)}. They may differ only "
            "in their number of layers."
        )
    # transformers keeps two tables, which part ways if it trains them.
    shares = bool(content.get(_SHARES_EMBEDDINGS)) and "transformers_version" not in content
    return dataclasses.replace(
        encoder, decoder_layers=decoder.num_hidden_layers, shares_embeddings=shares
    )


def _read_encoder(content: dict[str, Any], hugging_face: bool) -> BertConfig:
    """Reads a config file's content, in Hugging Face's spelling or else in Google's."""
    family = family_of(content.get("model_type", "bert"))
    content = _in_bert_spelling(content, family)
    if "vocab_size" not in content:
        raise UserError("vocab_size is missing.")
    activations = _HUGGING_FACE_ACTIVATIONS if hugging_face else _GOOGLE_ACTIVATIONS
    activation = str(content.get("hidden_act", "gelu")).lower()
    if activation not in activations:
        raise UserError(f"hidden_act must be one of {', '.join(activations)}, not {activation!r}.")
    fields = {name: content[name] for name in _fields_of(family) if name in content}
    fields["hidden_act"] = activations[activation]
    if not hugging_face:
        fields.setdefault("type_vocab_size", 16)  # What the original builds without the key.
        if activation == "gelu" and content.get("gelu_approximate") is False:
            fields["hidden_act"] = "gelu_erf"
    return BertConfig(**fields)


def _in_bert_spelling(content: dict[str, Any], family: Family) -> dict[str, Any]:
    """Renames a family's own keys to BERT's, and fills in its defaults."""
    spelt = {**family.config_defaults}
    spelt |= {key: value for key, value in content.items() if key not in family.config_keys}
    spelt |= {ours: content[own] for ours, own in family.config_keys.items() if own in content}
    if spelt.get("classifier_dropout") is None:
        spelt.pop("classifier_dropout", None)
    padding = content.get("pad_token_id", 1)
    if family.skips_positions and type(padding) is not int:
        raise UserError(f"pad_token_id must be a whole number, not {reprlib.repr(padding)}.")
    spelt["position_offset"] = padding + 1 if family.skips_positions else 0
    return spelt | family.read_config(spelt)


def _written_fields(config: BertConfig) -> dict[str, Any]:
    fields = ((name, getattr(config, name)) for name in _fields_of(config.family))
    return {k: v for k, v in fields if k not in _OUR_OWN or v != getattr(BertConfig, k)}


def google_json(config: BertConfig) -> dict[str, Any]:
    """The content of `bert_config.json`. The original knows only BERT: others keep their keys."""
    if config.model_type != "bert":
        return hugging_face_json(config)
    content = _written_fields(config)
    del content["model_type"], content["position_offset"]
    if config.classifier_dropout == BertConfig.classifier_dropout:
        del content["classifier_dropout"]
    if config.hidden_act.startswith("gelu"):
        content["hidden_act"] = "gelu"
    if config.hidden_act == "gelu_erf":
        # The original has no name for the erf form, and passes over keys it does not know.
        content["gelu_approximate"] = False
    return content


def hugging_face_json(config: BertConfig) -> dict[str, Any]:
    """The architecture's part of `config.json`, with the family's own keys."""
    if config.decoder_layers:
        encoder = hugging_face_json(without_decoder(config))
        decoder = {**encoder, "num_hidden_layers": config.decoder_layers}
        return {
            "model_type": "encoder-decoder",
            "is_encoder_decoder": True,
            "encoder": encoder,
            "decoder": {**decoder, "is_decoder": True, "add_cross_attention": True},
            _SHARES_EMBEDDINGS: config.shares_embeddings,
        }
    name = next(k for k, v in _HUGGING_FACE_ACTIVATIONS.items() if v == config.hidden_act)
    content, family = {**_written_fields(config), "hidden_act": name}, config.family
    if offset := content.pop("position_offset"):
        content["pad_token_id"] = offset - 1
    if "embedding_size" in content:
        content["embedding_size"] = config.word_size
    content |= family.write_config(content)
    fixed = {key: value for key, value in family.other_keys.fixed.items() if value is not None}
    return {
        own: v for key, v in content.items() if (own := family.config_keys.get(key, key))
    } | fixed


def without_decoder(config: BertConfig) -> BertConfig:
    return dataclasses.replace(config, decoder_layers=0, shares_embeddings=True)


def architecture_differences(first: BertConfig, second: BertConfig) -> list[str]:
    """Describes each difference that keeps one config's weights from serving the other."""
    return [
        f"{name} {getattr(first, name)} against {getattr(second, name)}"
        for name in (
            "model_type",
            *ARCHITECTURE,
            "position_offset",
            "word_size",
            "position_buckets",
        )
        if getattr(first, name) != getattr(second, name)
    ]
