"""Adds the encoder and the heads to a graph, with the arithmetic of `bert_tf.layers`.

Hidden states are [tokens, hidden], all sequences end to end. Only attention and pooling put them
in rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.onnx_graphs.graph import INT64, OnnxGraph

_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu_erf": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "linear": ("Identity", {}),
}


# The encoder. Stored vectors are named by a hash of its weights in the order that it asks for them.


def encoder(graph: OnnxGraph, positions: str | None = None) -> str:
    """Gives each token's vector. With `positions` [n], the last block skips all other tokens."""
    config, hidden = graph.config, _embeddings(graph)
    for depth in range(config.num_hidden_layers):
        scope = f"bert/encoder/layer_{depth % config.distinct_layers}/"
        is_last = depth == config.num_hidden_layers - 1
        hidden = _block(graph, hidden, scope, positions if is_last else None)
    return _normalize(graph, hidden, "bert/encoder/") if config.is_pre_norm else hidden


def _embeddings(graph: OnnxGraph) -> str:
    config, scope = graph.config, "bert/embeddings/"
    total = graph.look_up(graph.input_ids, names.WORDS, config.vocab_size, exact=False)
    if config.family.has_segments:
        table = f"{scope}token_type_embeddings"
        segments = graph.look_up(graph.segment_ids, table, config.type_vocab_size)
        total = graph.op("Add", total, segments)
    offset = graph.op("CastLike", config.position_offset, graph.position_ids)
    position_ids = graph.op("Add", graph.position_ids, offset)
    positions = graph.look_up(position_ids, names.POSITIONS, config.max_position_embeddings)
    return _normalize(graph, graph.op("Flatten", graph.op("Add", total, positions), axis=2), scope)


def _block(graph: OnnxGraph, hidden: str, scope: str, positions: str | None) -> str:
    config = graph.config
    size, wide = config.hidden_size, config.intermediate_size

    def pick(tokens: str) -> str:
        return graph.op("Gather", tokens, positions) if positions else tokens

    def attend(inputs: str) -> str:
        context = pick(_attention(graph, inputs, f"{scope}attention/self/"))
        return graph.dense(context, f"{scope}attention/output/dense", size, size)

    def feed_forward(inputs: str) -> str:
        inner = graph.dense(inputs, f"{scope}intermediate/dense", size, wide)
        inner = _activate(graph, inner, config.hidden_act)
        return graph.dense(inner, f"{scope}output/dense", wide, size)

    def joined(sublayer: Callable[[str], str], inputs: str, residual: str, norm: str) -> str:
        if config.is_pre_norm:
            return graph.op("Add", sublayer(_normalize(graph, inputs, norm)), residual)
        return _normalize(graph, graph.op("Add", sublayer(inputs), residual), norm)

    hidden = joined(attend, hidden, pick(hidden), f"{scope}attention/output/")
    return joined(feed_forward, hidden, hidden, f"{scope}output/")


def _attention(graph: OnnxGraph, hidden: str, scope: str) -> str:
    heads, size = graph.config.num_attention_heads, graph.config.hidden_size
    projections = [graph.dense(hidden, scope + n, size, size) for n in ("query", "key", "value")]
    if graph.fused:
        rows = [graph.in_rows(each, size) for each in projections]
        counts = {"q_num_heads": heads, "kv_num_heads": heads}
        context = graph.op("Attention", *rows, graph.attention_bias, **counts)
    else:
        query, key, value = (graph.in_rows(each, heads, size // heads) for each in projections)
        query, value = (graph.op("Transpose", each, perm=[0, 2, 1, 3]) for each in (query, value))
        scores = graph.op("MatMul", query, graph.op("Transpose", key, perm=[0, 2, 3, 1]))
        scores = graph.op("Mul", scores, np.float32((size // heads) ** -0.5))
        probabilities = graph.op("Softmax", graph.op("Add", scores, graph.attention_bias))
        context = graph.op("Transpose", graph.op("MatMul", probabilities, value), perm=[0, 2, 1, 3])
    return graph.as_tokens(context)


def _normalize(graph: OnnxGraph, hidden: str, scope: str) -> str:
    size, epsilon = graph.config.hidden_size, float(graph.config.layer_norm_eps)
    gamma, beta = (graph.weight(f"{scope}LayerNorm/{name}", size) for name in ("gamma", "beta"))
    return graph.op("LayerNormalization", hidden, gamma, beta, epsilon=epsilon)


def _activate(graph: OnnxGraph, values: str, name: str) -> str:
    kind, attributes = _ACTIVATIONS[name]
    return graph.op(kind, values, **attributes)


# The heads.


def pooler(graph: OnnxGraph, first_tokens: str) -> str:
    size = graph.config.hidden_size
    pooled = graph.dense(first_tokens, f"{names.POOLER}dense", size, size, exact=True)
    return _activate(graph, pooled, graph.config.family.pooler_activation)


def output_layer(
    graph: OnnxGraph, vectors: str, head: names.Head, labels: int, tokens: int = 1
) -> str:
    """Gives logits [n, labels] for [n * tokens, hidden], in which so many `tokens` go together."""
    (kernel, bias), size = head.names, tokens * graph.config.hidden_size
    weights = graph.weight(kernel, labels, size), graph.weight(bias, labels)
    return graph.op("Gemm", graph.op("Reshape", vectors, [-1, size]), *weights, transB=1)


def merge_rows(graph: OnnxGraph, logits: str, row_mask: np.ndarray, problem_type: str) -> str:
    """As `layers.heads.merge_rows`."""
    merge = "ReduceMax" if problem_type == "multi_label" else "ReduceLogSumExp"
    by_label = graph.op("Add", graph.op("Unsqueeze", logits, [1]), row_mask)
    return graph.op(merge, by_label, [2], keepdims=0)


def masked_lm(graph: OnnxGraph, tokens: str) -> str:
    """Gives logits [n, vocabulary] for [n, hidden]."""
    config, scope = graph.config, "cls/predictions/transform/"
    size, count = config.hidden_size, config.vocab_size
    hidden = graph.dense(tokens, f"{scope}dense", size, size, exact=True)
    hidden = _normalize(graph, _activate(graph, hidden, config.hidden_act), scope)
    words = graph.matrix(names.WORDS, graph.weight(names.WORDS, count, size))
    return graph.op("Gemm", hidden, words, graph.weight(names.WORD_BIAS, count), transB=1)


def pool(graph: OnnxGraph, modes: Sequence[str], hidden: str, skipped: str | list[int]) -> str:
    """Pools [texts, length, hidden], without each text's `skipped` first tokens [texts] or [1]."""
    first = graph.op("Unsqueeze", graph.op("Cast", skipped, to=INT64), [1])

    def pooled(mode: str) -> str:
        comparison = "Equal" if mode == "cls" else "GreaterOrEqual"
        counts = graph.op("And", graph.is_token, graph.op(comparison, graph.columns, first))
        counts = graph.op("Unsqueeze", counts, [2])
        if mode == "max":
            tokens = graph.op("Where", counts, hidden, np.float32(-1e30))
            return graph.op("ReduceMax", tokens, [1], keepdims=0)
        weights = graph.as_float(counts)
        total = graph.op("ReduceSum", graph.op("Mul", hidden, weights), [1], keepdims=0)
        count = graph.op("ReduceSum", weights, [1], keepdims=0)
        return graph.op("Div", total, count if mode == "mean" else graph.op("Sqrt", count))

    return graph.op("Concat", *map(pooled, modes), axis=1)


def project(graph: OnnxGraph, pooling: PoolingConfig, vectors: str) -> str:
    """Takes pooled vectors through the model's dense layers, then normalises and truncates."""
    sizes = pooling.sizes(graph.config.hidden_size)
    for number, (units, activation) in enumerate(pooling.dense):
        scope = f"{names.EMBEDDING}dense_{number}"
        vectors = graph.dense(vectors, scope, sizes[number], units, exact=True)
        vectors = _activate(graph, vectors, activation)
    if pooling.normalize:
        length = graph.op("Max", graph.op("ReduceL2", vectors, [1]), np.float32(1e-12))
        vectors = graph.op("Div", vectors, length)
    if pooling.truncate_dim:
        vectors = graph.op("Slice", vectors, [0], [pooling.truncate_dim], [1])
    return vectors
