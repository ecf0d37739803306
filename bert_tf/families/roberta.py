"""JOINED: say what this file does."""

from bert_tf.families.family import Family

ROBERTA = Family(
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
