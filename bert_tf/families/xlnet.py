"""XLNet (Yang et al. 2019): Transformer-XL's relative attention, classified by the last token.

It has no memory of earlier sequences here, as in transformers' fine-tuning.
"""

import numpy as np

from bert_tf.base.settings import KnownKeys
from bert_tf.families.family import (
    UNTIED_WORDS,
    Family,
    TokenizerClass,
    dense,
    norm,
    output_layer,
    within,
)

_QUERY = "transformer.mask_emb"
# These are stored as [inputs, heads, head size]. The output's kernel, "o", has its outputs first.
_INPUTS_FIRST = (".q", ".k", ".v", ".r")


def _join_heads(name: str, array: np.ndarray) -> np.ndarray:
    if name == _QUERY:
        return array.ravel()
    if ".rel_attn." not in name or array.ndim == 1:
        return array
    joined = array.reshape(*array.shape[:-2], -1)
    return joined.T if name.endswith(_INPUTS_FIRST) else joined


def _split_heads(name: str, array: np.ndarray, heads: int) -> np.ndarray:
    if name == _QUERY:
        return array[None, None]
    if ".rel_attn." not in name or ".layer_norm." in name:
        return array
    array = array.T if name.endswith(_INPUTS_FIRST) else array
    return array.reshape(*array.shape[:-1], heads, -1)


XLNET = Family(
    model_type="xlnet",
    title="XLNet",
    class_prefix="XLNet",
    class_names={
        "BertForMaskedLM": "XLNetLMHeadModel",
        "BertForQuestionAnswering": "XLNetForQuestionAnsweringSimple",
    },
    tokenizer=TokenizerClass(
        name="XLNetTokenizer",
        pair="$A <sep> $B:1 <sep>:1 <cls>:2",
        special_tokens="<cls> <sep> <unk> <pad> <mask>",
        hides_segments=True,
        cleans_text=True,
    ),
    has_segments=False,
    has_positions=False,
    normalizes_embeddings=False,
    attention="relative",
    has_attention_biases=False,
    pooling="last",
    has_pooler=False,
    has_masked_lm_transform=False,
    has_query_stream=True,
    objective="plm",
    rate_share=0.6,
    config_keys={
        "hidden_size": "d_model",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "intermediate_size": "d_inner",
        "hidden_act": "ff_activation",
        "attention_probs_dropout_prob": "dropout",
        "hidden_dropout_prob": "dropout",
        "classifier_dropout": "summary_last_dropout",
        "max_position_embeddings": "bert_tf_max_positions",  # transformers sets no limit.
        "type_vocab_size": None,
    },
    config_defaults={
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
        "type_vocab_size": 3,
    },
    other_keys=KnownKeys(
        harmless="d_head mem_len reuse_len use_mems_* same_length untie_r *_n_top",
        fixed={
            "attn_type": "bi",
            "bi_data": False,
            "clamp_len": -1,
            "summary_type": "last",
            "summary_use_proj": True,
            "summary_activation": "tanh",
            "summary_proj_to_labels": False,
        },
    ),
    weight_prefix="transformer",
    weight_names={
        "bert/embeddings/word_embeddings": "transformer.word_embedding.weight",
        "bert/embeddings/query_embedding": _QUERY,
        **within(
            "bert/encoder/layer_{n}",
            "transformer.layer.{n}",
            {
                "attention/self/query/kernel": "rel_attn.q",
                "attention/self/key/kernel": "rel_attn.k",
                "attention/self/value/kernel": "rel_attn.v",
                "attention/self/position/kernel": "rel_attn.r",
                "attention/self/content_bias": "rel_attn.r_w_bias",
                "attention/self/position_bias": "rel_attn.r_r_bias",
                "attention/self/segment_bias": "rel_attn.r_s_bias",
                "attention/self/segment_embeddings": "rel_attn.seg_embed",
                "attention/output/dense/kernel": "rel_attn.o",
            },
            norm("attention/output/LayerNorm", "rel_attn.layer_norm"),
            dense("intermediate/dense", "ff.layer_1"),
            dense("output/dense", "ff.layer_2"),
            norm("output/LayerNorm", "ff.layer_norm"),
        ),
        "cls/predictions/output_bias": "lm_loss.bias",
        UNTIED_WORDS: "lm_loss.weight",
    },
    classifier_names={
        **dense("bert/pooler/dense", "sequence_summary.summary"),
        **output_layer("", "logits_proj"),
    },
    read_weight=_join_heads,
    write_weight=_split_heads,
)
