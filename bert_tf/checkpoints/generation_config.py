"""The settings with which an encoder-decoder generates, and transformers' file of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.base.settings import KnownKeys

GENERATION_FILE = "generation_config.json"
NO_END = -1  # The `end_id` of a model that states none.
# Our settings for generating: each one's key in transformers, its default there, and its least.
_SETTINGS = {
    "start_id": ("decoder_start_token_id", None, 0),
    "end_id": ("eos_token_id", NO_END, 0),
    "num_beams": ("num_beams", 1, 1),
    "max_target_length": ("max_new_tokens", 20, 1),
    "min_target_length": ("min_new_tokens", 0, 0),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", 0, 0),
    "repetition_penalty": ("repetition_penalty", 1.0, 0.001),
    "length_penalty": ("length_penalty", 1.0, -10.0),
    "early_stopping": ("early_stopping", False, False),
}
_FOR_BEAMS = ("length_penalty", "early_stopping")  # transformers refuses to save them without.
OTHER_KEYS = "other_generation_keys"  # The setting that carries the rest of the file to a copy.
_HONOURED = (*(key for key, *_ in _SETTINGS.values()), "max_length", "min_length")
_KEYS = KnownKeys(
    honoured=" ".join((*_HONOURED, "bos_token_id")),
    # They concern sampling, groups of beams, further outputs, or speed.
    harmless="temperature top_k top_p top_h min_p typical_p *_cutoff diversity_penalty output_* "
    "return_dict_in_generate num_return_sequences pad_token_id remove_invalid_values use_cache "
    "cache_* max_cache_len *compile* low_memory prefill_chunk_size *assistant* target_lookbehind "
    "transformers_version _from_model_config _commit_hash",
    fixed={
        **dict.fromkeys(("do_sample", "renormalize_logits", "token_healing"), False),
        **dict.fromkeys(("num_beam_groups", "guidance_scale", "encoder_repetition_penalty"), 1),
        **dict.fromkeys(("encoder_no_repeat_ngram_size", "penalty_alpha"), 0),
        **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids")),
        **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens")),
        **dict.fromkeys(("sequence_bias", "exponential_decay_length_penalty", "max_time")),
    },
)


class GenerationConfig(NamedTuple):
    """The settings of a beam search: numbers, or within a graph scalar tensors."""

    start_id: Any
    end_id: Any
    max_target_length: Any
    num_beams: Any = 4
    length_penalty: Any = 1.0
    no_repeat_ngram_size: Any = 0
    # Only a model's own files state these.
    min_target_length: Any = 0
    repetition_penalty: Any = 1.0
    early_stopping: Any = False


def read_settings(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with which transformers would have this model generate, under our names."""
    stated = _stated(folder, config)
    others = {key: value for key, value in stated.items() if key not in _HONOURED}
    stated.setdefault(
        "decoder_start_token_id", stated.get("bos_token_id", config.get("decoder_start_token_id"))
    )
    for limit in ("max", "min"):
        if (length := stated.get(f"{limit}_length")) is not None:
            _check(folder, f"{limit}_length", length, 0)
            stated.setdefault(f"{limit}_new_tokens", max(length - 1, 0))  # It counts the start.
    settings: dict[str, Any] = {OTHER_KEYS: others}
    for name, (key, default, least) in _SETTINGS.items():
        value = stated.get(key)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if value is not None:
            _check(folder, key, value, least)
            settings[name] = value
        elif default is not None and (name not in _FOR_BEAMS or settings["num_beams"] > 1):
            settings[name] = default
    return settings


def _stated(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that the model states. As in transformers, `config.json` is only a fallback."""
    if (folder / GENERATION_FILE).exists():
        return {k: v for k, v in _KEYS.read(folder / GENERATION_FILE).items() if v is not None}
    known = {*_KEYS.honoured.split(), *_KEYS.fixed}
    halves = (config.get("decoder") or {}, config)
    stated = {k: v for half in halves for k, v in half.items() if k in known and v is not None}
    return _KEYS.check(stated, folder / "config.json")


def _check(folder: Path, key: str, value: Any, least: float) -> None:
    if not isinstance(value, int | type(least)) or value < least:
        raise UserError(f"{folder}: {key}={value!r} is not supported.")


def generation_config(settings: Mapping[str, Any], pad_id: int | None) -> dict[str, Any]:
    """The content of the generation file."""
    unstated = list(_FOR_BEAMS) if settings.get("num_beams") == 1 else []
    unstated += ["end_id"] if settings.get("end_id") == NO_END else []
    ours = {_SETTINGS[n][0]: settings[n] for n in _SETTINGS if n in settings and n not in unstated}
    return {"pad_token_id": pad_id, **settings.get(OTHER_KEYS, {}), **ours}
