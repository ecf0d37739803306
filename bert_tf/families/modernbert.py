"""ModernBERT (Warner et al. 2024): pre-norm, gated, without biases, and mostly local attention."""

from bert_tf.base.errors import UserError
from bert_tf.base.settings import KnownKeys
from bert_tf.families.family import UNTIED_WORDS, Family, Json, output_layer, within

_LOCAL, _GLOBAL = "sliding_attention", "full_attention"
_THETAS = {_GLOBAL: "global_rope_theta", _LOCAL: "local_rope_theta"}
_PERIOD = "global_attn_every_n_layers"
_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout")


def _local_layers(depth: int, period: int = 3) -> tuple[int, ...]:
    return tuple(number for number in range(depth) if number % period)


def _read_config(content: Json) -> Json:
    """Reads the layers' kinds and their rotations, as transformers 4 or 5 spells them."""
    depth, kinds = content["num_hidden_layers"], content.get("layer_types")
    if not kinds:
        fields: Json = {"local_layers": _local_layers(depth, content.get(_PERIOD, 3))}
    elif len(kinds) == depth and set(kinds) <= _THETAS.keys():
        fields = {"local_layers": tuple(n for n, kind in enumerate(kinds) if kind == _LOCAL)}
    else:
        raise UserError(f"layer_types needs {_GLOBAL} or {_LOCAL} for each of the {depth} layers.")
    for kind, rotation in (content.get("rope_parameters") or {}).items():
        if kind not in _THETAS or (rotation or {}).get("rope_type", "default") != "default":
            raise UserError("rope_parameters: only the default rope_type is supported.")
        fields[_THETAS[kind]] = (rotation or {}).get("rope_theta", content[_THETAS[kind]])
    return fields


def _write_config(content: Json) -> Json:
    """Spells them for both. Transformers 4 knows only global layers that are evenly spaced."""
    local, depth = content["local_layers"], content["num_hidden_layers"]
    period = next((number for number in range(1, depth) if number not in local), depth)
    is_even = _local_layers(depth, period) == tuple(n for n in local if n < depth)
    return {
        "layer_types": [_LOCAL if number in local else _GLOBAL for number in range(depth)],
        **({_PERIOD: period} if is_even else {}),
        "embedding_dropout": content["hidden_dropout_prob"],
    }


MODERNBERT = Family(
    model_type="modernbert",
    title="ModernBERT",
    class_prefix="ModernBert",
    has_segments=False,
    has_positions=False,
    attention="rotary",
    norm_placement="pre",
    skips_first_norm=True,
    is_gated=True,
    has_biases=False,
    has_attention_biases=False,
    pooler_activation="gelu_erf",
    has_pooler=False,
    pooler_classes=("BertForMaskedLM", "BertForTokenClassification", "BertForQuestionAnswering"),
    pools_tokens=True,
    has_masked_lm_transform=False,
    objective="mlm",
    update_share=0.5,
    config_keys={
        "hidden_act": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "type_vocab_size": None,
        "local_layers": None,
    },
    config_defaults={
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "classifier_dropout": 0.0,
        "classifier_pooling": "cls",
        "local_attention": 128,
        "local_layers": (),
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
    },
    other_keys=KnownKeys(
        honoured=f"layer_types rope_parameters {_PERIOD}",
        harmless="""embedding_dropout initializer_cutoff_factor deterministic_flash_attn
        sparse_pred* reference_compile repad_logits_with_grad position_embedding_type""",
        fixed={
            **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
            "decoder_bias": True,
            "classifier_activation": "gelu",
            "rope_scaling": None,
        },
    ),
    read_config=_read_config,
    write_config=_write_config,
    size_config=lambda sizes: {
        "intermediate_size": 3 * sizes["hidden_size"] // 2,
        "local_layers": _local_layers(sizes["num_hidden_layers"]),
        "classifier_pooling": "mean",
        # The published ones have none, but a new model needs it to fine-tune on few examples.
        **dict.fromkeys(_DROPOUTS, 0.1),
    },
    weight_prefix="model",
    weight_names={
        "bert/embeddings/word_embeddings": "model.embeddings.tok_embeddings.weight",
        "bert/embeddings/LayerNorm/gamma": "model.embeddings.norm.weight",
        **within(
            "bert/encoder/layer_{n}",
            "model.layers.{n}",
            {
                "attention/output/LayerNorm/gamma": "attn_norm.weight",
                "attention/self/query_key_value/kernel": "attn.Wqkv.weight",
                "attention/output/dense/kernel": "attn.Wo.weight",
                "output/LayerNorm/gamma": "mlp_norm.weight",
                "intermediate/dense/kernel": "mlp.Wi.weight",
                "output/dense/kernel": "mlp.Wo.weight",
            },
        ),
        "bert/encoder/LayerNorm/gamma": "model.final_norm.weight",
        "bert/pooler/dense/kernel": "head.dense.weight",
        "bert/pooler/LayerNorm/gamma": "head.norm.weight",
        "cls/predictions/output_bias": "decoder.bias",
        UNTIED_WORDS: "decoder.weight",
    },
    reader_names=output_layer("cls/squad/", "classifier"),
)
