"""Model folders with each kind of head, made from the oracle's weights without training."""

import random

import numpy as np

from tests.support import (
    INPUTS,
    MODEL,
    ORACLE,
    config_with,
    read_checkpoint,
    with_all_that_is_random,
)

# For a run from random weights whose depth does not matter. Each layer takes time to trace.
ONE_LAYER = {**MODEL, "bert_config_file": INPUTS / "one-layer-config.json"}

TAGS = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
_SEQUENCES = {"architectures": ["BertForSequenceClassification"]}
# The oracle's checkpoint, the prefix and the rows of a new head, and the config.
_KINDS = {
    "pretrained": ("trained/bert_model.ckpt", None, 0, {"architectures": ["BertForPreTraining"]}),
    "pairs": (
        "classifier/model.ckpt",
        None,
        0,
        {
            **_SEQUENCES,
            "id2label": {0: "no", 1: "yes"},
            "bert_tf_inputs": {"text_columns": ["a", "b"]},
        },
    ),
    "topics": (
        "init/bert_model.ckpt",
        "",
        3,
        {
            **_SEQUENCES,
            "problem_type": "multi_label_classification",
            "id2label": {0: "Meer", 1: "Brot", 2: "天气"},
            "bert_tf_inputs": {
                "text_columns": ["Satz"],
                "long_text": "windows",
                "max_seq_length": 24,
            },
        },
    ),
    "regressor": ("init/bert_model.ckpt", "", 1, _SEQUENCES),
    "tagger": (
        "init/bert_model.ckpt",
        "tagger/",
        len(TAGS),
        {
            "architectures": ["BertForTokenClassification"],
            "id2label": dict(enumerate(TAGS)),
            "bert_tf_inputs": {"max_seq_length": 16},
        },
    ),
    "reader": (
        "reader/model.ckpt",
        None,
        0,
        {
            "architectures": ["BertForQuestionAnswering"],
            "bert_tf_inputs": {
                "doc_stride": 24,
                "max_query_length": 16,
                "version_2_with_negative": True,
            },
        },
    ),
}
_WORDS = (ORACLE / "corpus.txt").read_text("utf-8").split()
_ODD = [
    "\u0301",
    "\u00ad",
    "\x0b",
    "≠",
    "İ",
    "ΟΔΟΣ",
    "한국",
    "\U0001f44d",
    "\t",
    "é",
    "-b",
    "'S",
    "'s",
    ".5",
    "[MASK]",
    "x" * 201,
]


def write_toy_model(kind, folder):
    from bert_tf import BertConfig, Tokenizer, Vocabulary
    from bert_tf.checkpoints import hugging_face, names

    if kind == "relations":
        return _write_relation_model(folder)
    prefix, new_head, rows, head_config = _KINDS[kind]
    heads = [names.PRETRAINING, names.CLASSIFIER, names.TAGGER, names.READER]
    stored = read_checkpoint(ORACLE / prefix)
    weights = {name: array for name, array in stored.items() if names.is_known(name, heads)}
    if new_head is not None:
        rng = np.random.default_rng(0)
        weights = {name: array for name, array in weights.items() if name.startswith("bert/")}
        weights[f"{new_head}output_weights"] = rng.standard_normal((rows, 32), np.float32) / 3
        weights[f"{new_head}output_bias"] = rng.standard_normal(rows, np.float32) / 3
    config = BertConfig.from_file(MODEL["bert_config_file"])
    tokenizer = Tokenizer(Vocabulary.from_file(MODEL["vocab_file"]))
    hugging_face.write(folder, weights, heads, config, tokenizer, head_config)
    return folder


def _write_relation_model(folder):
    """In its view, every person knows every other."""
    from bert_tf import BertConfig, Tokenizer, Vocabulary
    from bert_tf.checkpoints import hugging_face
    from bert_tf.tasks import registry

    stored = read_checkpoint(ORACLE / "init/bert_model.ckpt")
    weights = {name: array for name, array in stored.items() if name.startswith("bert/")}
    weights["relations/output_weights"] = np.ones((2, 4 * 32), np.float32)
    weights["relations/output_bias"] = np.array([0, 1], np.float32)
    # The last four rows of the embeddings serve as the markers.
    tokenizer = Tokenizer(Vocabulary(Vocabulary.from_file(MODEL["vocab_file"]).tokens[:-4]))
    schema = {"entity_types": ["PER"], "signatures": [["PER", "PER", "knows"]]}
    head_config = {
        "architectures": ["BertForRelationExtraction"],
        "id2label": {0: "no_relation", 1: "knows"},
        "bert_tf_inputs": {"schema": schema},
    }
    config = BertConfig.from_file(MODEL["bert_config_file"])
    hugging_face.write(folder, weights, registry.known_heads(), config, tokenizer, head_config)
    return folder


def one_random_layer(folder):
    """Flags that pre-train one new layer with dropout, shuffling and dynamic masking."""
    flags = with_all_that_is_random(folder)
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    config = config_with(folder, num_hidden_layers=1, **dropout)
    return {**flags, "bert_config_file": config, "init_checkpoint": None}


def write_one_layer_model(folder):
    """Writes the oracle's pre-trained model without its second layer."""
    from bert_tf import BertConfig, Tokenizer, Vocabulary
    from bert_tf.checkpoints import hugging_face, names

    heads = [names.PRETRAINING]
    weights = {
        name: array
        for name, array in read_checkpoint(ORACLE / "trained/bert_model.ckpt").items()
        if names.is_known(name, heads) and "/layer_1/" not in name
    }
    config = BertConfig.from_file(ONE_LAYER["bert_config_file"])
    tokenizer = Tokenizer(Vocabulary.from_file(ONE_LAYER["vocab_file"]))
    head_config = {"architectures": ["BertForPreTraining"]}
    hugging_face.write(folder, weights, heads, config, tokenizer, head_config)
    return folder


def random_texts(count, most_words, seed=0):
    """English, German and Chinese words, some with odd characters stuck to them."""
    rng = random.Random(seed)

    def word():
        return rng.choice(_WORDS) + rng.choice(_ODD) * (rng.random() < 0.15)

    return [" ".join(word() for _ in range(rng.randint(0, most_words))) for _ in range(count)]
