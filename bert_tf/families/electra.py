"""ELECTRA (Clark et al. 2020): BERT's layers, over embeddings that may be narrower."""

from bert_tf.families.bert import embedding_names, layer_names
from bert_tf.families.family import DISCRIMINATOR, Family, dense, masked_lm
from bert_tf.families.roberta import CLASSIFIER_NAMES

ELECTRA = Family(
    model_type="electra",
    title="ELECTRA",
    class_prefix="Electra",
    class_names={DISCRIMINATOR: "ElectraForPreTraining"},
    pooler_activation="gelu_erf",
    has_pooler=False,
    masked_lm_activation="gelu_erf",
    objective="rtd",
    config_defaults={
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    size_config=lambda sizes: {"embedding_size": sizes["hidden_size"]},
    weight_prefix="electra",
    weight_names={
        **embedding_names("electra"),
        **dense("bert/embeddings/projection", "electra.embeddings_project"),
        **layer_names("electra"),
        **masked_lm(
            "generator_predictions.dense",
            "generator_predictions.LayerNorm",
            "generator_lm_head.bias",
            "generator_lm_head",
        ),
    },
    classifier_names=CLASSIFIER_NAMES,
)
