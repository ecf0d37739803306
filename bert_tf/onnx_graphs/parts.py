"""Adds the encoder and the heads to a graph, with the arithmetic of `bert_tf.layers`.

Hidden states are [tokens, hidden], all sequences end to end. Only attention and pooling put them
in rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.onnx_graphs.attention import KINDS, Attention
from bert_tf.onnx_graphs.graph import BOOL, INT64, OnnxGraph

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
    attention = KINDS[config.family.attention](graph)
    for depth in range(config.num_hidden_layers):
        is_last = depth == config.num_hidden_layers - 1
        hidden = _block(graph, attention, hidden, depth, positions if is_last else None)
    return graph.normalize(hidden, "bert/encoder/") if config.is_pre_norm else hidden


def _embeddings(graph: OnnxGraph) -> str:
    config, family, scope = graph.config, graph.config.family, "bert/embeddings/"
    size = config.word_size
    total = graph.look_up(graph.input_ids, names.WORDS, config.vocab_size, size, exact=False)
    if family.has_query_stream:
        query = graph.weight(f"{scope}query_embedding", size)
        if graph.is_query:
            is_query = graph.op("Unsqueeze", graph.op("Cast", graph.is_query, to=BOOL), [2])
            total = graph.op("Where", is_query, query, total)
    if family.has_segments:
        table = f"{scope}token_type_embeddings"
        segments = graph.look_up(graph.segment_ids, table, config.type_vocab_size, size)
        total = graph.op("Add", total, segments)
    if family.has_positions:
        ids = _position_ids(graph) if config.position_offset else graph.position_ids
        positions = graph.look_up(ids, names.POSITIONS, config.max_position_embeddings, size)
        total = graph.op("Add", total, positions)
    total = graph.op("Flatten", total, axis=2)
    if family.normalizes_embeddings:
        total = graph.normalize(total, scope, size)
    if config.projects_embeddings:
        total = graph.dense(total, f"{scope}projection", size, config.hidden_size, exact=True)
    return total


def _position_ids(graph: OnnxGraph) -> str:
    """Counts from one above the padding's id, and passes over the tokens that have that id."""
    op, offset = graph.op, graph.config.position_offset
    ids, own = (op("Cast", each, to=INT64) for each in (graph.input_ids, graph.position_ids))
    is_padding = op("Equal", ids, offset - 1)
    earlier = op("CumSum", op("Cast", is_padding, to=INT64), 1, exclusive=1)
    columns = op("CumSum", op("Expand", 1, op("Shape", ids)), 1, exclusive=1)
    before_example = op("GatherElements", earlier, op("Sub", columns, own), axis=1)
    counted = op("Sub", own, op("Sub", earlier, before_example))
    return op("Add", op("Where", is_padding, -1, counted), offset)


def _block(
    graph: OnnxGraph, attention: Attention, hidden: str, depth: int, positions: str | None
) -> str:
    config, family = graph.config, graph.config.family
    size, wide = config.hidden_size, config.intermediate_size
    scope = f"bert/encoder/layer_{config.layer_at(depth)}/"

    def pick(tokens: str) -> str:
        return graph.op("Gather", tokens, positions) if positions else tokens

    def attend(inputs: str) -> str:
        context = pick(attention(inputs, f"{scope}attention/self/", depth))
        return attention.dense(context, f"{scope}attention/output/dense")

    def feed_forward(inputs: str) -> str:
        name = f"{scope}intermediate/dense"
        if family.is_gated:
            inner, gate = graph.joined_dense(inputs, name, size, wide, 2)
            inner = graph.op("Mul", _activate(graph, inner, config.hidden_act), gate)
        else:
            inner = graph.dense(inputs, name, size, wide, bias=family.has_biases)
            inner = _activate(graph, inner, config.hidden_act)
        return graph.dense(inner, f"{scope}output/dense", wide, size, bias=family.has_biases)

    def joined(sublayer: Callable[[str], str], inputs: str, residual: str, norm: str) -> str:
        if config.is_pre_norm:
            return graph.op("Add", sublayer(graph.normalize(inputs, norm)), residual)
        return graph.normalize(graph.op("Add", sublayer(inputs), residual), norm)

    if family.skips_first_norm and depth == 0:
        hidden = graph.op("Add", attend(hidden), pick(hidden))
    else:
        hidden = joined(attend, hidden, pick(hidden), f"{scope}attention/output/")
    return joined(feed_forward, hidden, hidden, f"{scope}output/")


def _activate(graph: OnnxGraph, values: str, name: str) -> str:
    kind, attributes = _ACTIVATIONS[name]
    return graph.op(kind, values, **attributes)


# The heads.


def pooler(graph: OnnxGraph, vectors: str) -> str:
    size, family = graph.config.hidden_size, graph.config.family
    scope = f"{names.POOLER}dense"
    pooled = graph.dense(vectors, scope, size, size, exact=True, bias=family.has_biases)
    pooled = _activate(graph, pooled, family.pooler_activation)
    return graph.normalize(pooled, names.POOLER) if family.pools_tokens else pooled


def pooled_output(graph: OnnxGraph, starts: str) -> str:
    """Runs the encoder and the pooler, for the sequences that begin at `starts`."""
    op, config = graph.op, graph.config
    if config.pooling == "mean":
        rows = graph.in_rows(encoder(graph), config.hidden_size)
        return pooler(graph, pool(graph, ["mean"], rows, [0]))
    if config.pooling == "last":
        last = op("ReduceMax", op("Where", graph.is_token, graph.columns, 0), [1], keepdims=0)
        starts = op("Add", op("Cast", starts, to=INT64), last)
    return pooler(graph, encoder(graph, starts))


def head_inputs(graph: OnnxGraph, positions: str | None = None) -> str:
    """Runs the encoder, to what a head on single tokens reads."""
    tokens = encoder(graph, positions)
    return pooler(graph, tokens) if graph.config.family.pools_tokens else tokens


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
    size, count = config.word_size, config.vocab_size
    if config.family.has_masked_lm_transform:
        tokens = graph.dense(tokens, f"{scope}dense", config.hidden_size, size, exact=True)
        tokens = _activate(graph, tokens, config.family.masked_lm_activation or config.hidden_act)
        tokens = graph.normalize(tokens, scope, size)
    words = graph.matrix(names.WORDS, graph.weight(names.WORDS, count, size))
    return graph.op("Gemm", tokens, words, graph.weight(names.WORD_BIAS, count), transB=1)


def pool(graph: OnnxGraph, modes: Sequence[str], hidden: str, skipped: str | list[int]) -> str:
    """Pools [texts, length, hidden], without each text's `skipped` first tokens [texts] or [1]."""
    padding = graph.op("ArgMax", graph.as_float(graph.is_token), axis=1)  # Any on the left.
    first = graph.op("Unsqueeze", graph.op("Cast", skipped, to=INT64), [1])
    first = graph.op("Add", first, padding)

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
