"""DistilBERT (Sanh et al. 2019): BERT without segments, and with a ReLU in the classifier."""

from bert_tf.families.bert import embedding_names
from bert_tf.families.family import Family, dense, masked_lm, norm, within

DISTILBERT = Family(
    model_type="distilbert",
    title="DistilBERT",
    class_prefix="DistilBert",
    has_segments=False,
    pooler_activation="relu",
    has_pooler=False,
    objective="mlm",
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
    weight_prefix="distilbert",
    weight_names={
        **embedding_names("distilbert", has_segments=False),
        **within(
            "bert/encoder/layer_{n}",
            "distilbert.transformer.layer.{n}",
            dense("attention/self/query", "attention.q_lin"),
            dense("attention/self/key", "attention.k_lin"),
            dense("attention/self/value", "attention.v_lin"),
            dense("attention/output/dense", "attention.out_lin"),
            norm("attention/output/LayerNorm", "sa_layer_norm"),
            dense("intermediate/dense", "ffn.lin1"),
            dense("output/dense", "ffn.lin2"),
            norm("output/LayerNorm", "output_layer_norm"),
        ),
        **masked_lm(
            "vocab_transform", "vocab_layer_norm", "vocab_projector.bias", "vocab_projector"
        ),
    },
    classifier_names=dense("bert/pooler/dense", "pre_classifier"),
)
