"""JOINED: say what this file does."""

from bert_tf.families.family import Family

DISTILBERT = Family(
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
