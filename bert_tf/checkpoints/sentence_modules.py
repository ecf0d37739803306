"""How a model makes one vector of a text, and the files in which sentence-transformers says so."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from bert_tf.checkpoints import hub, names
from bert_tf.errors import UserError
from bert_tf.io import files

SETTING = "embedding"  # The pipeline's key among a task's settings.
MODULES_FILE = "modules.json"
_ENCODER_FILE, _MODEL_FILE = "sentence_bert_config.json", "config_sentence_transformers.json"
WRITTEN_FILES = (MODULES_FILE, _ENCODER_FILE, _MODEL_FILE)
_IDENTITY, _SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid"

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
    "linear": _IDENTITY,
}


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The defaults are those of a model that says nothing.

    `dense` has each dense layer's size and activation. `unsupported` says why the model's own
    vectors cannot be made.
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
    unsupported: str | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings.get(SETTING, {}))

    def sizes(self, hidden_size: int) -> list[int]:
        """Of the vector after pooling, and after each dense layer."""
        return [len(self.pooling) * hidden_size, *(size for size, _ in self.dense)]

    def dense_folders(self) -> list[str]:
        return [f"{2 + number}_Dense" for number in range(len(self.dense))]

    def dense_names(self) -> list[list[names.WeightName]]:
        """The kernel and the bias of each dense layer."""
        return [
            names.dense_names(f"dense_{number}", f"{names.EMBEDDING}dense_{number}")
            for number in range(len(self.dense))
        ]


class _UnsupportedError(Exception):
    pass


def with_pipeline(settings: Mapping[str, Any], pipeline: Pipeline) -> dict[str, Any]:
    return {**settings, SETTING: json.loads(json.dumps(dataclasses.asdict(pipeline)))}


def _read_if_there(path: Path) -> dict[str, Any]:
    return files.read_json(path) if path.exists() else {}


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Each module's class and folder."""
    listed = json.loads((folder / MODULES_FILE).read_bytes())
    return [(each["type"].rpartition(".")[2], folder / each["path"]) for each in listed]


def dense_folders(folder: Path) -> list[Path]:
    return [path for kind, path in _modules(folder) if kind == "Dense"]


def read(folder: Path) -> Pipeline | None:
    if not (folder / MODULES_FILE).exists():
        return None
    try:
        modules = _modules(folder)[1:]
        return _read_pipeline(folder, modules) if modules else None
    except _UnsupportedError as error:
        return Pipeline(unsupported=str(error))
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{folder / MODULES_FILE}, or a file that it names, is malformed ({error!r})."
        ) from None


def _read_pipeline(folder: Path, modules: list[tuple[str, Path]]) -> Pipeline:
    kinds = [kind for kind, _ in modules]
    dense, normalize = [path for kind, path in modules if kind == "Dense"], "Normalize" in kinds
    if kinds != ["Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]:
        raise _UnsupportedError(f"the modules {', '.join(kinds)} are not supported.")
    pooling = files.read_json(modules[0][1] / "config.json")
    encoder, model = _read_if_there(folder / _ENCODER_FILE), _read_if_there(folder / _MODEL_FILE)
    if model.get("truncate_dim"):
        raise _UnsupportedError("truncate_dim is not supported.")
    length = encoder.get("max_seq_length")
    length = length or _read_if_there(folder / "tokenizer_config.json").get("model_max_length")
    prompts = {str(name): str(text or "") for name, text in (model.get("prompts") or {}).items()}
    if model.get("default_prompt_name") not in (None, *prompts):
        raise UserError(f"{folder / _MODEL_FILE}: default_prompt_name is not among the prompts.")
    return Pipeline(
        pooling=_pooling_modes(pooling),
        dense=list(map(_dense_layer, dense)),
        normalize=normalize,
        max_seq_length=int(length) if length else None,
        do_lower_case=bool(encoder.get("do_lower_case")),
        prompts=prompts,
        default_prompt_name=model.get("default_prompt_name"),
        include_prompt=bool(pooling.get("include_prompt", True)),
        similarity=str(model.get("similarity_fn_name") or "cosine"),
    )


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    by_key = [mode for mode, key in _POOLING_KEYS.items() if config.get(key)]
    by_key += [key for key in _OTHER_POOLING_KEYS if config.get(key)]
    modes = config.get("pooling_mode") or by_key or "mean"
    modes = [modes] if isinstance(modes, str) else list(modes)
    if others := [mode for mode in modes if mode not in _POOLING_KEYS]:
        raise _UnsupportedError(f"pooling by {others[0]} is not supported.")
    return modes


def _dense_layer(folder: Path) -> tuple[int, str]:
    config = files.read_json(folder / "config.json")
    stated = config.get("activation_function", _ACTIVATIONS["tanh"]).rpartition(".")[2]
    found = [name for name, path in _ACTIVATIONS.items() if path.endswith(f".{stated}")]
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    if not found or config.get("use_residual") or not ends <= {None, "sentence_embedding"}:
        raise _UnsupportedError(f"a dense layer like that in {folder.name} is not supported.")
    if not (folder / hub.WEIGHTS_FILE).exists():
        advice = hub.how_to_convert(json.dumps(str(folder), ensure_ascii=False))
        is_pickled = any(folder.glob(hub.PICKLE_FILES))
        raise _UnsupportedError(f"{folder} has no {hub.WEIGHTS_FILE}. {advice * is_pickled}")
    return int(config["out_features"]), found[0]


def cross_encoder_config(folder: Path) -> dict[str, Any]:
    """Newer releases keep a cross-encoder's activation in a file of their own."""
    activation = _read_if_there(folder / _MODEL_FILE).get("activation_fn")
    return {"sentence_transformers": {"activation_fn": activation}} if activation else {}


def squashes_scores(config: Mapping[str, Any], is_ours: bool) -> bool:
    """Whether a cross-encoder's scores go through a sigmoid, as others' do unless they say no."""
    stated = (config.get("sentence_transformers") or {}).get("activation_fn")
    stated = stated or config.get("sbert_ce_default_activation_function")
    return str(stated).endswith("Sigmoid") if stated else not is_ours


def activation_config(squashes: bool) -> dict[str, Any]:
    return {"sentence_transformers": {"activation_fn": _SIGMOID if squashes else _IDENTITY}}


def write(folder: Path, pipeline: Pipeline, hidden_size: int, max_seq_length: int) -> None:
    """All but the dense layers' weights, in the older spelling that every release reads."""
    pooling: dict[str, Any] = {key: mode in pipeline.pooling for mode, key in _POOLING_KEYS.items()}
    if list(pipeline.pooling) != [mode for mode in _POOLING_KEYS if mode in pipeline.pooling]:
        pooling = {"pooling_mode": list(pipeline.pooling)}
    pooling |= {"word_embedding_dimension": hidden_size, "include_prompt": pipeline.include_prompt}
    files.write_json(folder / "1_Pooling" / "config.json", pooling)
    layers = zip(
        pipeline.dense_folders(), pipeline.sizes(hidden_size), pipeline.dense, strict=False
    )
    for name, inputs, (size, activation) in layers:
        config = {"in_features": inputs, "out_features": size, "bias": True}
        files.write_json(
            folder / name / "config.json",
            {**config, "activation_function": _ACTIVATIONS[activation]},
        )
    paths = ["", "1_Pooling", *pipeline.dense_folders()]
    paths += [f"{len(paths)}_Normalize"] * pipeline.normalize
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
    encoder = {"max_seq_length": max_seq_length, "do_lower_case": pipeline.do_lower_case}
    files.write_json(folder / _ENCODER_FILE, encoder)
    model = {
        "prompts": pipeline.prompts,
        "default_prompt_name": pipeline.default_prompt_name,
        "similarity_fn_name": pipeline.similarity,
    }
    files.write_json(folder / _MODEL_FILE, model)
