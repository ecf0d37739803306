"""A LoRA adapter as the peft library saves it, merged into the weights of its model."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.settings import KnownKeys
from bert_tf.checkpoints.names import Weights

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"

_KEYS = KnownKeys(
    honoured="base_model_name_or_path revision task_type auto_mapping lora_alpha alpha_pattern "
    "use_rslora",
    # They only steer training, or the stored tensors show them.
    harmless="""peft_version inference_mode r rank_pattern target_modules exclude_modules layers_*
    modules_to_save bias lora_dropout fan_in_fan_out merge_weights megatron_* eva_config
    qalora_group_size ensure_weight_tying""",
    fixed={
        "peft_type": "LORA",
        "init_lora_weights": True,
        **dict.fromkeys(("use_dora", "use_qalora", "lora_bias"), False),
    },
)
# The others, such as PiSSA, also change the weights that the adapter is added to.
_PLAIN_INITIALIZATIONS = (False, "gaussian", "eva", "orthogonal")
_CLASS_ENDINGS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "Model",
}


def read_config(folder: Path) -> dict[str, Any]:
    """Reads and checks an adapter's config, which is empty if the folder has no adapter."""
    path = folder / CONFIG_FILE
    content = files.read_json(path, missing_ok=True)
    if content.get("init_lora_weights") in _PLAIN_INITIALIZATIONS:
        del content["init_lora_weights"]
    return _KEYS.check(content, path)


def base_name(config: Mapping[str, Any]) -> str:
    """The model that an adapter was trained on, with any `@revision`. Empty if it names none."""
    name, revision = config.get("base_model_name_or_path") or "", config.get("revision")
    return f"{name}@{revision}" if name and revision else str(name)


def architecture(config: Mapping[str, Any], class_prefix: str) -> str | None:
    """The class in transformers that an adapter was trained as, if it says so."""
    if ending := _CLASS_ENDINGS.get(config.get("task_type") or ""):
        return class_prefix + ending
    return (config.get("auto_mapping") or {}).get("base_model_class")


def merged(
    weights: Weights, adapter: Weights, folder: Path, respell: Callable[[Weights], Weights]
) -> Weights:
    """Adds the adapter to the weights. `respell` gives its tensors the names that those have."""
    config = read_config(folder)
    tensors = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): array.astype("f4")
        for name, array in adapter.items()
        if not re.search(r"\.(modules_to_save|original_module)\.", name)  # Spare copies of a bias.
    }
    updates = {}
    for name in list(tensors):
        if found := re.fullmatch(r"(.+)\.lora_(embedding_)?A(\.weight)?", name):
            module, partner = found[1], re.sub(r"A(?=(\.weight)?$)", "B", name)
            if partner in tensors:
                down, up = tensors.pop(name), tensors.pop(partner)
                update = _scale(config, module, rank=len(down)) * up @ down
                updates[f"{module}.weight"] = update.T if found[2] else update
    # The rest are whole tensors, such as a new head.
    weights, misfits = weights | respell(tensors), [name for name in tensors if "lora_" in name]
    for name, update in respell(updates).items():
        if np.shape(weights.get(name, ())) == update.shape:
            weights[name] = weights[name].astype("f4") + update
        else:
            misfits.append(name)
    if misfits:
        raise UserError(
            f"{folder / WEIGHTS_FILE} does not fit its model: {name_some(misfits)}. Check "
            f"base_model_name_or_path in {CONFIG_FILE}, or merge it with peft's merge_and_unload."
        )
    return weights


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    """What a module's low-rank update is multiplied by."""
    patterns = (config.get("alpha_pattern") or {}).items()
    own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = float(next(own, config.get("lora_alpha", 8)))
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
