"""MPNet (Song et al. 2020): RoBERTa with a bias for each distance, which all layers share."""

import dataclasses

from bert_tf.base.settings import KnownKeys
from bert_tf.families import roberta
from bert_tf.families.bert import embedding_names, layer_names
from bert_tf.families.family import Family, dense, norm
from bert_tf.families.positions import BIAS_BUCKETS

_ATTENTION = {
    **dense("self/query", "attn.q"),
    **dense("self/key", "attn.k"),
    **dense("self/value", "attn.v"),
    **dense("output/dense", "attn.o"),
    **norm("output/LayerNorm", "LayerNorm"),
}

MPNET = Family(
    model_type="mpnet",
    title="MPNet",
    class_prefix="MPNet",
    tokenizer=dataclasses.replace(
        roberta.TOKENIZER,
        name="MPNetTokenizer",
        special_tokens="<s> </s> [UNK] <pad> <mask>",
        has_word_pieces=True,
        do_lower_case=True,
    ),
    has_segments=False,
    skips_positions=True,
    attention="biased",
    masked_lm_activation="gelu_erf",
    objective="mlm",
    rate_share=0.6,
    config_keys={"type_vocab_size": None, "classifier_dropout": None},
    config_defaults={"type_vocab_size": 1},
    # transformers computes with these two values, whatever the config says.
    other_keys=KnownKeys(fixed={"relative_attention_num_buckets": BIAS_BUCKETS, "pad_token_id": 1}),
    weight_prefix="mpnet",
    weight_names={
        **embedding_names("mpnet", has_segments=False),
        **layer_names("mpnet", _ATTENTION),
        "bert/encoder/relative/embeddings": "mpnet.encoder.relative_attention_bias.weight",
        **dense("bert/pooler/dense", "mpnet.pooler.dense"),
        **roberta.MASKED_LM_NAMES,
    },
    classifier_names=roberta.CLASSIFIER_NAMES,
)
