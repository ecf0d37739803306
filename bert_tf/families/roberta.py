"""RoBERTa (Liu et al. 2019), and XLM-R and CamemBERT, which differ from it only in name."""

import dataclasses

from bert_tf.families.bert import encoder_names
from bert_tf.families.family import UNTIED_BIAS, UNTIED_WORDS, Family, dense, norm, output_layer

ROBERTA = Family(
    model_type="roberta",
    title="RoBERTa",
    class_prefix="Roberta",
    skips_positions=True,
    has_next_sentence=False,
    weight_prefix="roberta",
    weight_names={
        **encoder_names("roberta"),
        **dense("cls/predictions/transform/dense", "lm_head.dense"),
        **norm("cls/predictions/transform/LayerNorm", "lm_head.layer_norm"),
        "cls/predictions/output_bias": "lm_head.bias",
        UNTIED_WORDS: "lm_head.decoder.weight",
        UNTIED_BIAS: "lm_head.decoder.bias",
    },
    classifier_names={
        **dense("bert/pooler/dense", "classifier.dense"),
        **output_layer("", "classifier.out_proj"),
    },
)
XLM_ROBERTA = dataclasses.replace(
    ROBERTA, model_type="xlm-roberta", title="XLM-R", class_prefix="XLMRoberta"
)
CAMEMBERT = dataclasses.replace(
    ROBERTA, model_type="camembert", title="CamemBERT", class_prefix="Camembert"
)
