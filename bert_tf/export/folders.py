"""A model as a Hugging Face folder or a Google checkpoint, with every weight that it has."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.checkpoints import google, hugging_face, loading, names, source
from bert_tf.checkpoints.tokenizer_files import save_tokenizer
from bert_tf.config import google_json, hugging_face_json
from bert_tf.errors import name_some
from bert_tf.export.probes import Comparison
from bert_tf.inference.opening import OpenOptions, find_files
from bert_tf.inference.trained import HEADS, Trained, build
from bert_tf.training.task import label_config

_log = logging.getLogger(__name__)

_KEPT_FROM_CONFIG = ("finetuning_task", "classifier_dropout")


def head_config(trained: Trained) -> dict[str, Any]:
    """What `config.json` says beyond the encoder. The original's checkpoints say none of it."""
    stored, labels = trained.files.source.head_config(), trained.labels
    kinds = HEADS[trained.task][1] if trained.task in HEADS else ("BertModel",)
    lacks_next_sentence = "cls/seq_relationship/output_bias" not in trained.variables
    content: dict[str, Any] = {"architectures": [kinds[-1] if lacks_next_sentence else kinds[0]]}
    if trained.task in ("classify", "tag"):
        content |= label_config("", labels.names or ("LABEL_0",))
        del content["finetuning_task"]
    if trained.task == "classify":
        content["problem_type"] = labels.problem_type + "_classification" * bool(labels.names)
    if step := loading.stored_step(trained.files.source):
        content[names.STEP_NAME] = step
    content |= {key: stored[key] for key in _KEPT_FROM_CONFIG if key in stored}
    content[source.VOCAB_TOKENS] = len(trained.files.tokenizer.vocabulary)
    # What nobody chose stays unsaid, so that each command keeps its own default.
    positions = trained.files.config.max_position_embeddings
    defaults = (("long_text", "truncate"), ("max_seq_length", positions))
    chosen = dict(item for item in trained.files.inputs.items() if item not in defaults)
    asked_again = {key: trained.files.inputs[key] for key in stored.get(source.INPUTS, {})}
    return {**content, source.INPUTS: {**chosen, **asked_again}}


def write_companions(trained: Trained, folder: Path) -> None:
    """What a program needs beside a graph: the vocabulary, casing, labels and length."""
    save_tokenizer(trained.files.tokenizer, folder / "vocab.txt", trained.max_seq_length)
    content = {**hugging_face_json(trained.files.config), **head_config(trained)}
    files.write_json(folder / "config.json", content)


def export(trained: Trained, folder: Path, as_google: bool) -> Comparison:
    found, head = trained.files, head_config(trained)
    stored = loading.read_weights(found.source)
    weights = {
        n: array.astype(np.float32, copy=False) for n, array in stored.items() if names.is_known(n)
    }
    if trained.task == "embed":  # A head that could not be built would be misread later.
        weights = {name: array for name, array in weights.items() if name.startswith("bert/")}
    if left_out := sorted(stored.keys() - weights.keys()):
        _log.warning("Left out of the export: %s.", name_some(left_out))
    if as_google:
        prefix = folder / "bert_model.ckpt"
        step = np.int64(head.get(names.STEP_NAME, 0))
        google.write(prefix, {**weights, **({names.STEP_NAME: step} if step else {})})
        state = {"format_version": source.STATE_FORMAT_VERSION, "head": head}
        files.write_json(source.state_file(prefix), state)
        files.write_json(folder / source.GOOGLE_CONFIG_FILE, google_json(found.config))
        save_tokenizer(found.tokenizer, folder / "vocab.txt")
        _warn_of_what_the_original_ignores(trained)
    else:
        hugging_face.write(folder, weights, found.config, found.tokenizer, head)

    again, comparison = build(find_files(str(folder), "output_dir", OpenOptions())), Comparison()
    comparison.add(_facts(trained), _facts(again))
    read_back = loading.read_weights(again.files.source)
    comparison.add(weights, {name: read_back.get(name, ()) for name in weights})
    return comparison.verdict(tolerance=0)


def _facts(trained: Trained) -> dict[str, str]:
    tokenizer = trained.files.tokenizer
    casing = tokenizer.do_lower_case, tokenizer.strip_accents
    return {
        "the config": repr(trained.files.config),
        "the head": repr((trained.task, trained.labels)),
        "the tokenizer": repr((tokenizer.vocabulary.fingerprint, casing)),
    }


def _warn_of_what_the_original_ignores(trained: Trained) -> None:
    config, tokenizer = trained.files.config, trained.files.tokenizer
    lacking = {
        "the erf form of GELU": config.hidden_act == "gelu_erf",
        f"layer_norm_eps {config.layer_norm_eps}": config.layer_norm_eps != 1e-12,
        "strip_accents apart from casing": tokenizer.strip_accents != tokenizer.do_lower_case,
    }
    if found := [feature for feature, used in lacking.items() if used]:
        _log.warning(
            "The original's code lacks %s, so its results will differ a little. Ours will not.",
            " and ".join(found),
        )
