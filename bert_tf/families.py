"""The encoders that share BERT's arithmetic, and how transformers spells each of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.errors import UserError


@dataclasses.dataclass(frozen=True)
class Family:
    """The tables go from BERT's spelling to the family's own.

    `weight_names` replaces parts of names, in order, and `classifier_names` goes before it in a
    sequence classifier. A config key whose name is None does not exist in the family.
    """

    title: str
    class_prefix: str
    weight_prefix: str
    weight_names: tuple[tuple[str, str], ...] = ()
    classifier_names: tuple[tuple[str, str], ...] = ()
    config_keys: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    # What transformers assumes for a key that is left out, where that is not as in BERT.
    config_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_next_sentence: bool = False
    has_segments: bool = True
    # Without one of its own, the pooler is the first layer of a sequence classifier's head.
    has_pooler: bool = True
    pooler_activation: str = "tanh"
    # Whether positions count from one above the padding token's id.
    skips_positions: bool = False

    def architecture(self, bert_class: str) -> str:
        """The family's class in transformers that does the job of this one of BERT's."""
        if bert_class == "BertForPreTraining" and not self.has_next_sentence:
            bert_class = "BertForMaskedLM"
        return self.class_prefix + bert_class.removeprefix("Bert")


_DISTILBERT = Family(
    title="DistilBERT",
    class_prefix="DistilBert",
    weight_prefix="distilbert",
    weight_names=(
        ("bert.embeddings.", "distilbert.embeddings."),
        ("bert.encoder.", "distilbert.transformer."),
        (".attention.self.query.", ".attention.q_lin."),
        (".attention.self.key.", ".attention.k_lin."),
        (".attention.self.value.", ".attention.v_lin."),
        (".attention.output.dense.", ".attention.out_lin."),
        (".attention.output.LayerNorm.", ".sa_layer_norm."),
        (".intermediate.dense.", ".ffn.lin1."),
        (".output.dense.", ".ffn.lin2."),
        (".output.LayerNorm.", ".output_layer_norm."),
        ("cls.predictions.transform.dense.", "vocab_transform."),
        ("cls.predictions.transform.LayerNorm.", "vocab_layer_norm."),
        ("cls.predictions.decoder.weight", "vocab_projector.weight"),
        ("cls.predictions.bias", "vocab_projector.bias"),
    ),
    classifier_names=(("bert.pooler.dense.", "pre_classifier."),),
    config_keys={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
        "type_vocab_size": None,
        "layer_norm_eps": None,
    },
    config_defaults={"num_hidden_layers": 6, "classifier_dropout": 0.2, "type_vocab_size": 1},
    has_segments=False,
    has_pooler=False,
    pooler_activation="relu",
)

_ROBERTA = Family(
    title="RoBERTa",
    class_prefix="Roberta",
    weight_prefix="roberta",
    weight_names=(
        ("bert.", "roberta."),
        ("cls.predictions.transform.dense.", "lm_head.dense."),
        ("cls.predictions.transform.LayerNorm.", "lm_head.layer_norm."),
        ("cls.predictions.decoder.", "lm_head.decoder."),
        ("cls.predictions.bias", "lm_head.bias"),
    ),
    classifier_names=(
        ("classifier.", "classifier.out_proj."),
        ("bert.pooler.dense.", "classifier.dense."),
    ),
    skips_positions=True,
)

ENCODER_DECODER = "EncoderDecoderModel"  # Its class has no family's prefix.

# By the `model_type` of their config.
FAMILIES = {
    "bert": Family("BERT", "Bert", "bert", has_next_sentence=True),
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, title="XLM-R", class_prefix="XLMRoberta"),
    "camembert": dataclasses.replace(_ROBERTA, title="CamemBERT", class_prefix="Camembert"),
}


def family_of(model_type: object) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(
            f"model_type is {model_type!r}; the supported ones are {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]


def bert_classes(config: Mapping[str, Any]) -> set[str]:
    """The `architectures` of a `config.json`, each as BERT's class for the same job."""
    classes = config.get("architectures") or ()
    return {ENCODER_DECODER} & set(classes) | {
        "Bert" + name.removeprefix(family.class_prefix)
        for name in classes
        for family in FAMILIES.values()
        if name.startswith(family.class_prefix)
    }
