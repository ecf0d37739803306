"""A model's architecture, and its two spellings: Google's and Hugging Face's."""

import dataclasses
import os
import reprlib
from typing import Any

from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.options import PathName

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

# The fields that give weights their meaning, and the most that each may be. The others may change
# from run to run.
ARCHITECTURE = {
    "vocab_size": 10_000_000,
    "hidden_size": 1_000_000,
    "num_hidden_layers": 1_000,
    "num_attention_heads": 1_000_000,
    "intermediate_size": 1_000_000,
    "max_position_embeddings": 1_000_000,
    "type_vocab_size": 1_000_000,
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The fields of `bert_config.json`; `hidden_act` is one of `ACTIVATIONS`."""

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

    def __post_init__(self) -> None:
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

    @classmethod
    def from_size(cls, size: str, vocab_size: int) -> "BertConfig":
        if size not in SIZES:
            raise UserError(f"The size must be one of {', '.join(SIZES)}, not {size!r}.")
        layers, hidden = SIZES[size]
        return cls(vocab_size, hidden, layers, hidden // 64, 4 * hidden)

    @classmethod
    def from_file(cls, path: PathName) -> "BertConfig":
        """Reads Google's `bert_config.json` or Hugging Face's `config.json`."""
        path = files.named_path(path)
        content = files.read_json(path)
        hugging_face = bool({"model_type", "architectures"} & content.keys()) or (
            path.name == "config.json" and any(path.parent.glob("*.safetensors"))
        )
        try:
            config = cls(**_read_fields(content, hugging_face))
            _check_memory(config)
        except UserError as error:
            raise UserError(f"{path}: {error.shell_message}") from None
        return config


def _check_memory(config: BertConfig) -> None:
    """Wherever a model trains, its float32 weights pass through this machine's memory."""
    rows = config.vocab_size + config.max_position_embeddings + config.type_vocab_size
    rows += config.num_hidden_layers * (4 * config.hidden_size + 2 * config.intermediate_size)
    size = 4 * rows * config.hidden_size
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        raise UserError(
            f"the weights alone would take {size / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB of memory. Check the sizes."
        )


def _read_fields(content: dict[str, Any], hugging_face: bool) -> dict[str, Any]:
    supported = {"model_type": "bert", "position_embedding_type": "absolute", "is_decoder": False}
    for key, expected in supported.items():
        if content.get(key, expected) != expected:
            raise UserError(f"{key} is {content[key]!r}; only {expected!r} is supported.")
    if "vocab_size" not in content:
        raise UserError("vocab_size is missing.")
    activations = _HUGGING_FACE_ACTIVATIONS if hugging_face else _GOOGLE_ACTIVATIONS
    activation = str(content.get("hidden_act", "gelu")).lower()
    if activation not in activations:
        raise UserError(f"hidden_act must be one of {', '.join(activations)}, not {activation!r}.")
    known = {field.name for field in dataclasses.fields(BertConfig)}
    fields = {name: value for name, value in content.items() if name in known}
    fields["hidden_act"] = activations[activation]
    if not hugging_face:
        fields.setdefault("type_vocab_size", 16)  # What the original builds without the key.
        if activation == "gelu" and content.get("gelu_approximate") is False:
            fields["hidden_act"] = "gelu_erf"
    return fields


def google_json(config: BertConfig) -> dict[str, Any]:
    content = dataclasses.asdict(config)
    if config.hidden_act.startswith("gelu"):
        content["hidden_act"] = "gelu"
    if config.hidden_act == "gelu_erf":
        # The original has no name for the erf form, and passes over keys it does not know.
        content["gelu_approximate"] = False
    return content


def hugging_face_json(config: BertConfig) -> dict[str, Any]:
    name = next(k for k, v in _HUGGING_FACE_ACTIVATIONS.items() if v == config.hidden_act)
    return {**dataclasses.asdict(config), "hidden_act": name, "model_type": "bert"}


def architecture_differences(first: BertConfig, second: BertConfig) -> list[str]:
    return [
        f"{name} {getattr(first, name)} against {getattr(second, name)}"
        for name in ARCHITECTURE
        if getattr(first, name) != getattr(second, name)
    ]
