"""Reads and writes the files in which sentence-transformers describes a model.

For an embedding model they say how a text becomes one vector, and for a cross-encoder how a pair
is read and scored.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.settings import KnownKeys, UnsupportedSettingError, refusing_malformed
from bert_tf.checkpoints import hub

SETTING = "embedding"  # The pooling config's key among a task's settings.
CROSS_ENCODER = "cross_encoder"  # And that of a cross-encoder's prompts.
MODULES_FILE = "modules.json"
_ENCODER_FILE, _MODEL_FILE = "sentence_bert_config.json", "config_sentence_transformers.json"

_MALFORMED = "{}, or a file that it names, is malformed"
IDENTITY, SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid"

# In the order in which several are joined.
_POOLING_KEYS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
}
_OTHER_POOLING_KEYS = ("pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken")
_ACTIVATIONS = {
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "linear": IDENTITY,
}

_ON_THE_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_KNOWN_IN_MODULES = KnownKeys(honoured="path type", harmless="idx name kwargs")
_KNOWN_IN_MODEL = KnownKeys(
    honoured="prompts default_prompt_name similarity_fn_name truncate_dim activation_fn",
    harmless="__version__ requirements model_type keep_in_fp32_modules",
)
_KNOWN_IN_POOLING = KnownKeys(
    honoured=" ".join(
        ["pooling_mode include_prompt", *_POOLING_KEYS.values(), *_OTHER_POOLING_KEYS]
    ),
    harmless="embedding_dimension word_embedding_dimension",
)
_KNOWN_IN_DENSE = KnownKeys(
    honoured="in_features out_features bias activation_function",
    fixed={"use_residual": False, **_ON_THE_VECTOR},
)
_KNOWN_IN_NORMALIZE = KnownKeys(fixed=_ON_THE_VECTOR)
# Groups of keys within the encoder's file have dotted names. See `_flattened`.
_KNOWN_IN_ENCODER = KnownKeys(
    honoured="max_seq_length query_length document_length do_lower_case "
    "processing_kwargs.text.max_length processing_kwargs.common.max_length "
    "tokenizer_args.model_max_length processor_kwargs.model_max_length",
    harmless="unpad_inputs *.trust_remote_code *.attn_implementation *.dtype *.torch_dtype "
    "*.add_pooling_layer *.use_fast *.padding *.pad_to_multiple_of *.return_tensors "
    "processing_kwargs.audio.* processing_kwargs.image.* processing_kwargs.video.*",
    fixed={
        "modality_config.text.method": "forward",
        "processing_kwargs.text.add_special_tokens": True,
        "processing_kwargs.text.truncation": True,
        "processing_kwargs.common.truncation": True,
    },
)
# The encoder's task, what is taken of its outputs, and the name that this gets.
_OUTPUT_KEYS = ("transformer_task", "modality_config.text.method_output_name", "module_output_name")
_GIVES_TOKENS = ("feature-extraction", "last_hidden_state", "token_embeddings")
_GIVES_SCORES = ("sequence-classification", "logits", "scores")


@dataclasses.dataclass(frozen=True)
class PoolingConfig:
    """How an embedding model makes one vector of a text. The defaults suit a plain encoder.

    `dense` has each dense layer's size and activation. `truncate_dim` keeps the first so many
    numbers, after all else. `unsupported` says why the model's own vectors cannot be made.
    """

    pooling: Sequence[str] = ("mean",)
    dense: Sequence[tuple[int, str]] = ()
    normalize: bool = False
    max_seq_length: int | None = None
    do_lower_case: bool = False
    prompts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_prompt_name: str | None = None
    include_prompt: bool = True
    similarity: str = "cosine"
    query_length: int | None = None
    document_length: int | None = None
    truncate_dim: int | None = None
    unsupported: str | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Reads it from a task's settings."""
        return cls(**settings.get(SETTING, {}))

    @property
    def gives_unit_vectors(self) -> bool:
        return self.normalize and not self.truncate_dim

    def sizes(self, hidden_size: int) -> list[int]:
        """Lists the vector's size after pooling, and after each dense layer."""
        return [len(self.pooling) * hidden_size, *(size for size, _ in self.dense)]

    def dense_folders(self) -> list[str]:
        return [f"{2 + number}_Dense" for number in range(len(self.dense))]


def with_pooling(settings: Mapping[str, Any], config: PoolingConfig) -> dict[str, Any]:
    """Returns a task's settings with this config, as JSON would give it back."""
    return {**settings, SETTING: json.loads(json.dumps(dataclasses.asdict(config)))}


def default_prompt(stated: Mapping[str, Any]) -> str:
    """Returns the prompt that goes before every text unless another is asked for."""
    return str(stated.get("prompts", {}).get(stated.get("default_prompt_name"), ""))


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Lists each module's class and folder. A class from another library keeps its full name."""
    path, modules = folder / MODULES_FILE, []
    for each in json.loads(path.read_bytes()) if path.exists() else ():
        _KNOWN_IN_MODULES.check(each, path)
        is_theirs = each["type"].startswith("sentence_transformers.")
        kind = each["type"].rpartition(".")[2] if is_theirs else each["type"]
        modules.append((kind, folder / each["path"]))
    return modules


def dense_folders(folder: Path) -> list[Path]:
    return [path for kind, path in _modules(folder) if kind == "Dense"]


def describe(folder: Path, config: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Adds what the files say to a model's `config`, which has its task's settings under `key`."""
    settings = config.get(key) or {}
    if pooling := read(folder):
        return {**config, key: with_pooling(settings, pooling)}
    with refusing_malformed(_MALFORMED.format(folder / MODULES_FILE)):
        model = _KNOWN_IN_MODEL.read(folder / _MODEL_FILE)
        scores = any(name.endswith("Classification") for name in config.get("architectures") or ())
        encoder = _read_encoder(folder, _GIVES_SCORES) if scores else {}
        if any((prompts := _prompts(folder, model))["prompts"].values()) and scores:
            settings = {**settings, CROSS_ENCODER: prompts}
    if encoder.get("do_lower_case"):
        raise UnsupportedSettingError(
            f"{folder}: a cross-encoder's do_lower_case is not supported."
        )
    if length := encoder.get("max_seq_length"):
        settings = {"max_seq_length": length, **settings}
    stated = activation_config(model["activation_fn"]) if model.get("activation_fn") else {}
    return {**config, **stated, **({key: settings} if settings else {})}


def read(folder: Path) -> PoolingConfig | None:
    """Reads an embedding model's pooling. Other models have no module after their encoder."""
    with refusing_malformed(_MALFORMED.format(folder / MODULES_FILE)):
        try:
            modules = _modules(folder)
            return _read_pooling(folder, modules) if len(modules) > 1 else None
        except UnsupportedSettingError as error:
            return PoolingConfig(unsupported=error.shell_message)


def _read_pooling(folder: Path, modules: list[tuple[str, Path]]) -> PoolingConfig:
    kinds = [kind for kind, _ in modules]
    dense, normalize = [path for kind, path in modules if kind == "Dense"], "Normalize" in kinds
    if kinds != ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]:
        raise UnsupportedSettingError(f"the modules {', '.join(kinds)} are not supported.")
    stated = _KNOWN_IN_POOLING.read(modules[1][1] / "config.json", missing_ok=False)
    if normalize:
        _KNOWN_IN_NORMALIZE.read(modules[-1][1] / "config.json")
    encoder = _read_encoder(folder, _GIVES_TOKENS)
    if not encoder["max_seq_length"]:
        tokenizer = files.read_json(folder / "tokenizer_config.json", missing_ok=True)
        encoder["max_seq_length"] = _count(tokenizer.get("model_max_length"))
    model = _KNOWN_IN_MODEL.read(folder / _MODEL_FILE)
    return PoolingConfig(
        pooling=_pooling_modes(stated),
        dense=list(map(_dense_layer, dense)),
        normalize=normalize,
        include_prompt=bool(stated.get("include_prompt", True)),
        similarity=str(model.get("similarity_fn_name") or "cosine"),
        truncate_dim=_count(model.get("truncate_dim")),
        **encoder,
        **_prompts(folder, model),
    )


def _read_encoder(folder: Path, outputs: Sequence[str]) -> dict[str, Any]:
    """Reads the lengths and the casing, under their names in a `PoolingConfig`."""
    # Early releases named this file after the encoder's family.
    paths = (folder / "sentence_bert_config.json", *sorted(folder.glob("sentence_*_config.json")))
    path = next((path for path in paths if path.exists()), None)
    stated = dict(_flattened(files.read_json(path) if path else {}))
    known = _KNOWN_IN_ENCODER.fixing(dict(zip(_OUTPUT_KEYS, outputs, strict=True)))
    stated = known.check(stated, path)

    def length(*keys: str) -> int | None:
        """Returns the first stated. One for every call of the tokenizer wins over the others."""
        keys = ("processing_kwargs.common.max_length", "processing_kwargs.text.max_length", *keys)
        return _count(next(filter(None, map(stated.get, keys)), None))

    of_tokenizer = ("tokenizer_args.model_max_length", "processor_kwargs.model_max_length")
    return {
        "max_seq_length": length(*of_tokenizer, "max_seq_length"),
        **{key: stated.get(key) and length(key) for key in ("query_length", "document_length")},
        "do_lower_case": bool(stated.get("do_lower_case")),
    }


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:  # The tokenizer takes these two for the same.
            yield prefix + key, True if (key, value) == ("truncation", "longest_first") else value


def _count(stated: Any) -> int | None:
    if stated is not None and int(stated) < 0:
        raise ValueError(f"{stated} is no length")
    return int(stated) if stated else None


def _prompts(folder: Path, model: Mapping[str, Any]) -> dict[str, Any]:
    prompts = {str(name): str(text or "") for name, text in (model.get("prompts") or {}).items()}
    if model.get("default_prompt_name") not in (None, *prompts):
        raise UserError(f"{folder / _MODEL_FILE}: default_prompt_name is not among the prompts.")
    return {"prompts": prompts, "default_prompt_name": model.get("default_prompt_name")}


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    by_key = [mode for mode, key in _POOLING_KEYS.items() if config.get(key)]
    by_key += [key for key in _OTHER_POOLING_KEYS if config.get(key)]
    modes = config.get("pooling_mode") or by_key or "mean"
    modes = [modes] if isinstance(modes, str) else list(modes)
    if others := [mode for mode in modes if mode not in _POOLING_KEYS]:
        raise UnsupportedSettingError(f"pooling by {others[0]} is not supported.")
    return modes


def _dense_layer(folder: Path) -> tuple[int, str]:
    config = _KNOWN_IN_DENSE.read(folder / "config.json", missing_ok=False)
    stated = config.get("activation_function", _ACTIVATIONS["tanh"]).rpartition(".")[2]
    found = [name for name, path in _ACTIVATIONS.items() if path.endswith(f".{stated}")]
    if not found:
        raise UnsupportedSettingError(
            f"{folder}: the activation_function {stated} is not supported."
        )
    if not (folder / hub.WEIGHTS_FILE).exists():
        advice = hub.how_to_convert(json.dumps(str(folder), ensure_ascii=False))
        is_pickled = any(folder.glob(hub.PICKLE_FILES))
        raise UnsupportedSettingError(f"{folder} has no {hub.WEIGHTS_FILE}. {advice * is_pickled}")
    return int(config["out_features"]), found[0]


def stated_activation(config: Mapping[str, Any]) -> str | None:
    """Returns the PyTorch class that a cross-encoder's scores go through."""
    stated = (config.get("sentence_transformers") or {}).get("activation_fn")
    stated = stated or config.get("sbert_ce_default_activation_function")
    return str(stated) if stated else None


def activation_config(activation: str) -> dict[str, Any]:
    return {"sentence_transformers": {"activation_fn": activation}}


def write_cross_encoder(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Writes a cross-encoder's prompts, and returns the settings left for `config.json`."""
    _write_modules(folder, [""])
    files.write_json(folder / _ENCODER_FILE, {"transformer_task": _GIVES_SCORES[0]})
    model = {"model_type": "CrossEncoder", **settings[CROSS_ENCODER]}
    files.write_json(folder / _MODEL_FILE, model)
    return {key: value for key, value in settings.items() if key != CROSS_ENCODER}


def write(folder: Path, config: PoolingConfig, hidden_size: int, max_seq_length: int) -> None:
    """Writes an embedding model's files but the weights, as every release of theirs reads them."""
    stated: dict[str, Any] = {key: mode in config.pooling for mode, key in _POOLING_KEYS.items()}
    if list(config.pooling) != [mode for mode in _POOLING_KEYS if mode in config.pooling]:
        stated = {"pooling_mode": list(config.pooling)}
    stated |= {"word_embedding_dimension": hidden_size, "include_prompt": config.include_prompt}
    files.write_json(folder / "1_Pooling" / "config.json", stated)
    layers = zip(config.dense_folders(), config.sizes(hidden_size), config.dense, strict=False)
    for name, inputs, (size, activation) in layers:
        layer = {"in_features": inputs, "out_features": size, "bias": True}
        layer_file = folder / name / "config.json"
        files.write_json(layer_file, {**layer, "activation_function": _ACTIVATIONS[activation]})
    paths = ["", "1_Pooling", *config.dense_folders()]
    _write_modules(folder, paths + [f"{len(paths)}_Normalize"] * config.normalize)

    def if_set(*keys: str) -> dict[str, int]:
        return {key: getattr(config, key) for key in keys if getattr(config, key)}

    encoder = {"max_seq_length": max_seq_length, "do_lower_case": config.do_lower_case}
    files.write_json(folder / _ENCODER_FILE, encoder | if_set("query_length", "document_length"))
    model = {
        "prompts": config.prompts,
        "default_prompt_name": config.default_prompt_name,
        "similarity_fn_name": config.similarity,
    }
    files.write_json(folder / _MODEL_FILE, {**model, **if_set("truncate_dim")})


def _write_modules(folder: Path, paths: Sequence[str]) -> None:
    modules = [
        {
            "idx": number,
            "name": str(number),
            "path": path,
            "type": f"sentence_transformers.models.{path.partition('_')[2] or 'Transformer'}",
        }
        for number, path in enumerate(paths)
    ]
    files.write_text(folder / MODULES_FILE, json.dumps(modules, indent=2) + "\n")
