"""DeBERTa-v2 and v3 (He et al. 2021, 2023): attention scores content and distance apart."""

import json

from bert_tf.base.errors import UserError
from bert_tf.base.settings import KnownKeys
from bert_tf.families.bert import MASKED_LM_NAMES, layer_names
from bert_tf.families.family import Family, Json, TokenizerClass, dense, norm

# The published models' attention. Without these keys, transformers builds another.
_NEEDED = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["c2p", "p2c"],
}
_ATTENTION = {
    **dense("self/query", "self.query_proj"),
    **dense("self/key", "self.key_proj"),
    **dense("self/value", "self.value_proj"),
}


def _read_config(content: Json) -> Json:
    """Refuses the variants that we lack."""
    terms, size = content.get("pos_att_type") or [], content["hidden_size"]
    terms = terms.lower().replace(" ", "").split("|") if isinstance(terms, str) else terms
    implied = {"attention_head_size": size // content["num_attention_heads"]}
    implied |= {"pooler_hidden_size": size}
    stated = implied | content | {"pos_att_type": sorted(terms)}
    if wrong := [key for key, value in (_NEEDED | implied).items() if stated.get(key) != value]:
        needed = ", ".join(f"{key}={json.dumps((_NEEDED | implied)[key])}" for key in wrong)
        raise UserError(f"DeBERTa is supported only with {needed}.")
    if content.get("embedding_size", size) != size:
        raise UserError("DeBERTa is supported only with an embedding_size of its hidden_size.")
    return {}


DEBERTA = Family(
    model_type="deberta-v2",
    title="DeBERTa",
    class_prefix="DebertaV2",
    tokenizer=TokenizerClass(
        name="DebertaV2Tokenizer",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens="[CLS] [SEP] [UNK] [PAD] [MASK]",
    ),
    has_segments=False,
    has_positions=False,
    attention="disentangled",
    pooler_activation="gelu_erf",
    has_pooler=False,
    objective="rtd",
    rate_share=0.6,
    config_keys={"classifier_dropout": "cls_dropout", "type_vocab_size": None},
    config_defaults={
        "hidden_size": 1536,
        "num_hidden_layers": 24,
        "num_attention_heads": 24,
        "intermediate_size": 6144,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-7,
        "position_buckets": -1,
        "max_relative_positions": -1,
    },
    other_keys=KnownKeys(
        honoured=" ".join([*_NEEDED, "attention_head_size"]),
        harmless="legacy conv_act conv_groups",
        fixed={"type_vocab_size": 0, "conv_kernel_size": 0, "pooler_hidden_act": "gelu"},
    ),
    read_config=_read_config,
    write_config=lambda content: _NEEDED,
    size_config=lambda sizes: {"position_buckets": 256},
    weight_prefix="deberta",
    weight_names={
        "bert/embeddings/word_embeddings": "deberta.embeddings.word_embeddings.weight",
        **norm("bert/embeddings/LayerNorm", "deberta.embeddings.LayerNorm"),
        **layer_names("deberta", _ATTENTION),
        "bert/encoder/relative/embeddings": "deberta.encoder.rel_embeddings.weight",
        **norm("bert/encoder/relative/LayerNorm", "deberta.encoder.LayerNorm"),
        **MASKED_LM_NAMES,
    },
    classifier_names=dense("bert/pooler/dense", "pooler.dense"),
)
