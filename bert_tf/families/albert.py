"""ALBERT (Lan et al. 2020): narrow embeddings, and one layer that serves at every depth."""

from bert_tf.base.settings import KnownKeys
from bert_tf.families.bert import embedding_names
from bert_tf.families.family import (
    Family,
    TokenizerClass,
    dense,
    masked_lm,
    norm,
    output_layer,
    within,
)

ALBERT = Family(
    model_type="albert",
    title="ALBERT",
    class_prefix="Albert",
    tokenizer=TokenizerClass(
        name="AlbertTokenizer",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens="[CLS] [SEP] <unk> <pad> [MASK]",
        hides_segments=True,
        do_lower_case=True,
        cleans_text=True,
    ),
    always_projects=True,
    shares_layers=True,
    pooler_classes=("BertForMaskedLM",),
    objective="mlm+sop",
    rate_share=0.5,
    update_share=0.5,
    config_keys={"classifier_dropout": "classifier_dropout_prob"},
    config_defaults={
        "embedding_size": 128,
        "num_hidden_groups": 1,
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "intermediate_size": 16384,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    other_keys=KnownKeys(
        harmless="down_scale_factor gap_size net_structure_type num_memory_blocks layers_to_keep",
        fixed={"inner_group_num": 1},
    ),
    weight_prefix="albert",
    weight_names={
        **embedding_names("albert"),
        **dense("bert/embeddings/projection", "albert.encoder.embedding_hidden_mapping_in"),
        **within(
            "bert/encoder/layer_{n}",
            "albert.encoder.albert_layer_groups.{n}.albert_layers.0",
            dense("attention/self/query", "attention.query"),
            dense("attention/self/key", "attention.key"),
            dense("attention/self/value", "attention.value"),
            dense("attention/output/dense", "attention.dense"),
            norm("attention/output/LayerNorm", "attention.LayerNorm"),
            dense("intermediate/dense", "ffn"),
            dense("output/dense", "ffn_output"),
            norm("output/LayerNorm", "full_layer_layer_norm"),
        ),
        **dense("bert/pooler/dense", "albert.pooler"),
        **masked_lm(
            "predictions.dense", "predictions.LayerNorm", "predictions.bias", "predictions.decoder"
        ),
        **output_layer("cls/seq_relationship/", "sop_classifier.classifier"),
    },
)
