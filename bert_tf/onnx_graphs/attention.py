"""Adds attention to a graph, in each of the kinds of `bert_tf.layers.attention`."""

import functools
from typing import Any

import numpy as np

from bert_tf.families import positions
from bert_tf.onnx_graphs.graph import BOOL, OnnxGraph

_MASKED_SCORE, _NO_CHANGE = np.float32(-10000), np.float32(0)
_PROJECTIONS = ("query", "key", "value")
_END = np.iinfo(np.int64).max


class Attention:
    """All of an encoder's attention. What its layers share is added to the graph once."""

    score_terms = 1

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph, self.op, self.config = graph, graph.op, graph.config
        self.heads, self.size = self.config.num_attention_heads, self.config.hidden_size
        self.scale = (self.score_terms * self.config.head_size) ** -0.5

    def __call__(self, hidden: str, scope: str, depth: int) -> str:
        """[tokens, hidden] to the same, before the output projection."""
        query, key, value = (self.project(hidden, scope, name) for name in _PROJECTIONS)
        return self.graph.as_tokens(self.attend(query, key, value, scope))

    def project(self, hidden: str, scope: str, name: str) -> str:
        """Returns [sequences, length, hidden]."""
        return self.graph.in_rows(self.dense(hidden, scope + name), self.size)

    def dense(self, tokens: str, scope: str) -> str:
        bias = self.config.family.has_attention_biases
        return self.graph.dense(tokens, scope, self.size, self.size, bias=bias)

    def attend(self, query: str, key: str, value: str, scope: str) -> str:
        return self.mix(query, key, value, self.padding_bias)

    def mix(self, query: str, key: str, value: str, bias: str) -> str:
        """Attends in [rows, length, hidden]. `bias` is added to the scaled scores."""
        op = self.op
        if self.graph.fused:
            counts = {"q_num_heads": self.heads, "kv_num_heads": self.heads}
            scale = {"scale": self.scale} if self.score_terms > 1 else {}
            return op("Attention", query, key, value, bias, **counts, **scale)
        scores = op("Mul", self.scores(query, key), np.float32(self.scale))
        context = op("MatMul", op("Softmax", op("Add", scores, bias)), self.by_head(value))
        return op("Reshape", op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, self.size])

    def by_head(self, rows: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> str:
        """[rows, length, hidden] to [rows, heads, length, head size], or to another `order`."""
        split = self.op("Reshape", rows, [0, 0, self.heads, self.config.head_size])
        return self.op("Transpose", split, perm=list(order))

    def scores(self, first: str, second: str) -> str:
        """[rows, heads, m, n], of [rows, m, hidden] and [rows or 1, n, hidden]."""
        return self.op("MatMul", self.by_head(first), self.by_head(second, (0, 2, 3, 1)))

    @functools.cached_property
    def key_bias(self) -> str:
        """[sequences, keys]: what is added to the scores, so that no token sees padding."""
        is_seen = self.graph.is_token
        if self.graph.is_query:
            is_query = self.op("Cast", self.in_rows_of_ids(self.graph.is_query), to=BOOL)
            is_seen = self.op("And", is_seen, self.op("Not", is_query))
        return self.op("Where", is_seen, _NO_CHANGE, _MASKED_SCORE)

    @functools.cached_property
    def padding_bias(self) -> str:
        """The `key_bias` as [sequences, 1, queries, keys]."""
        bias = self.op("Unsqueeze", self.key_bias, [1, 2])
        if not self.graph.fused:  # It is broadcast to the queries.
            return bias
        queries = self.op("Shape", self.op("Unsqueeze", self.graph.columns, [1]))
        return self.op("Expand", bias, queries)

    def in_rows_of_ids(self, ids: str) -> str:
        """Lays one of the graph's inputs out as [sequences, length]."""
        return self.op("Squeeze", self.graph.in_rows(self.op("Reshape", ids, [-1, 1]), 1), [2])

    # For the kinds that know each offset between two tokens.

    @functools.cached_property
    def offsets(self) -> str:
        """From minus the length to the length."""
        length = self.graph.length
        return self.op("Range", self.op("Neg", length), self.op("Add", length, 1), 1)

    @functools.cached_property
    def table(self) -> str:
        """[offsets, size]: the rows of the table that the layers share."""
        rows, shape = self.config.relative_table()
        reach = len(rows) // 2
        places = self.op("Add", self.op("Clip", self.offsets, -reach, reach), reach)
        name = "bert/encoder/relative/embeddings"
        return self.graph.look_up(self.op("Gather", rows, places), name, *shape)

    def by_key(self, by_offset: str) -> str:
        """As `kernels.by_key`: [rows, heads, queries, offsets] to [rows, heads, queries, keys]."""
        op, length = self.op, self.op("Unsqueeze", self.graph.length, [0])
        flat = op("Slice", op("Reshape", by_offset, [0, 0, -1]), length, [_END], [2])
        shifted = op("Reshape", flat, op("Concat", [0, 0], length, [-1], axis=0))
        return op("Slice", shifted, [0], length, [3])

    def with_padding(self, scores: str) -> str:
        """Scales further terms of the scores, and makes the `bias` of them."""
        return self.op("Add", self.op("Mul", scores, np.float32(self.scale)), self.padding_bias)


class RotaryAttention(Attention):
    """A local layer attends in blocks, and a global one head by head, which bounds its memory."""

    def __init__(self, graph: OnnxGraph) -> None:
        super().__init__(graph)
        self._waves = functools.cache(self._make_waves)

    def __call__(self, hidden: str, scope: str, depth: int) -> str:
        graph, name = self.graph, f"{scope}query_key_value"
        query, key, value = graph.joined_dense(hidden, name, self.size, self.size, 3)
        query, key = (self._rotate(each, self.config.rope_theta(depth)) for each in (query, key))
        rows = [graph.in_rows(each, self.size) for each in (query, key, value)]
        attend = self._attend_locally if self.config.window(depth) else self._attend_by_head
        return graph.as_tokens(attend(*rows))

    def _make_waves(self, theta: float) -> list[str]:
        """The cosines and sines [tokens, 1, head size / 2]. A table is exact in any precision."""
        graph, count = self.graph, self.config.max_position_embeddings
        turns = positions.frequencies(self.config.head_size, theta)
        angles = np.arange(count, dtype=np.float32)[:, None, None] * turns
        ids = self.op("Expand", graph.position_ids, self.op("Shape", graph.input_ids))
        tables = (graph.matrix(f"{f.__name__}_{theta}", f(angles)) for f in (np.cos, np.sin))
        return [self.op("Gather", table, self.op("Reshape", ids, [-1])) for table in tables]

    def _rotate(self, tokens: str, theta: float) -> str:
        op, half, (cos, sin) = self.op, self.config.head_size // 2, self._waves(theta)
        split = op("Reshape", tokens, [-1, self.heads, 2 * half])
        first, second = (op("Slice", split, [start], [start + half], [2]) for start in (0, half))
        turned = (
            op("Sub", op("Mul", first, cos), op("Mul", second, sin)),
            op("Add", op("Mul", second, cos), op("Mul", first, sin)),
        )
        return op("Reshape", op("Concat", *turned, axis=2), [-1, self.size])

    def _attend_by_head(self, query: str, key: str, value: str) -> str:
        op, size, contexts = self.op, self.config.head_size, []
        query = op("Mul", query, np.float32(self.scale))
        key, bias = op("Transpose", key, perm=[0, 2, 1]), op("Unsqueeze", self.key_bias, [1])
        for start in range(0, self.size, size):
            own = [start], [start + size]
            scores = op("MatMul", op("Slice", query, *own, [2]), op("Slice", key, *own, [1]))
            probabilities = op("Softmax", op("Add", scores, bias))
            contexts.append(op("MatMul", probabilities, op("Slice", value, *own, [2])))
        return op("Concat", *contexts, axis=2)

    def _attend_locally(self, query: str, key: str, value: str) -> str:
        op, (queries, keys, bias) = self.op, self._local_blocks

        def in_blocks(rows: str, columns: str) -> str:
            shape = op("Concat", [-1], op("Shape", columns, start=1), [self.size], axis=0)
            return op("Reshape", op("Gather", rows, columns, axis=1), shape)

        blocks = in_blocks(query, queries), in_blocks(key, keys), in_blocks(value, keys)
        shape = op("Concat", op("Shape", query, end=1), [-1, self.size], axis=0)
        context = op("Reshape", self.mix(*blocks, bias), shape)
        return op("Slice", context, [0], op("Shape", self.graph.columns), [1])

    @functools.cached_property
    def _local_blocks(self) -> tuple[str, str, str]:
        """As in the Keras layer: the blocks' queries and keys, and the bias of each block."""
        op, length, window = self.op, self.graph.length, self.config.local_attention // 2
        is_short, last = op("LessOrEqual", length, 3 * window), op("Sub", length, 1)
        size, margin = op("Where", is_short, length, window), op("Where", is_short, 0, window)
        starts = op("Unsqueeze", op("Range", 0, length, size), [1])
        queries = op("Min", op("Add", starts, op("Range", 0, size, 1)), last)
        overhanging = op("Add", starts, op("Range", op("Neg", margin), op("Add", size, margin), 1))
        keys = op("Clip", overhanging, 0, last)
        offsets = op("Sub", op("Unsqueeze", queries, [2]), op("Unsqueeze", keys, [1]))
        is_inside = op("Unsqueeze", op("Equal", keys, overhanging), [1])
        is_near = op("And", op("LessOrEqual", op("Abs", offsets), window), is_inside)
        by_key = op("Unsqueeze", op("Gather", self.key_bias, keys, axis=1), [2])
        shape = op("Concat", [-1, 1], op("Shape", is_near, start=1), axis=0)
        return queries, keys, op("Reshape", op("Where", is_near, by_key, _MASKED_SCORE), shape)


class BiasedAttention(Attention):
    def attend(self, query: str, key: str, value: str, scope: str) -> str:
        return self.mix(query, key, value, self._bias)

    @functools.cached_property
    def _bias(self) -> str:
        op, queries = self.op, self.op("Shape", self.op("Unsqueeze", self.graph.columns, [1]))
        by_offset = op("Expand", op("Unsqueeze", op("Transpose", self.table), [0, 2]), queries)
        return op("Add", self.by_key(by_offset), self.padding_bias)


class DisentangledAttention(Attention):
    score_terms = 3

    def attend(self, query: str, key: str, value: str, scope: str) -> str:
        op, (forwards, backwards) = self.op, self._tables
        keys = op("Unsqueeze", self.dense(forwards, f"{scope}key"), [0])
        queries = op("Unsqueeze", self.dense(backwards, f"{scope}query"), [0])
        of_keys = op("Transpose", self.by_key(self.scores(key, queries)), perm=[0, 1, 3, 2])
        both = op("Add", self.by_key(self.scores(query, keys)), of_keys)
        return self.mix(query, key, value, self.with_padding(both))

    @functools.cached_property
    def _tables(self) -> tuple[str, str]:
        table = self.graph.normalize(self.table, "bert/encoder/relative/")
        return table, self.op("Gather", table, self.op("Sub", self.graph.length, self.offsets))


class RelativeAttention(Attention):
    def attend(self, query: str, key: str, value: str, scope: str) -> str:
        graph, op = self.graph, self.op

        def biased(name: str) -> str:
            return op("Add", query, graph.weight(f"{scope}{name}_bias", self.size))

        waves = op("Unsqueeze", self.dense(self._waves, f"{scope}position"), [0])
        further = self.by_key(self.scores(biased("position"), waves))
        segments: Any = graph.weight(f"{scope}segment_embeddings", 2, self.size)[None]
        by_segment = self.scores(biased("segment"), segments)
        if isinstance(graph.segment_ids, str):  # One segment would add the same to every score.
            own, other = (op("Slice", by_segment, [n], [n + 1], [3]) for n in (0, 1))
            further = op("Add", further, op("Where", self._is_own_segment, own, other))
        return self.mix(biased("content"), key, value, self.with_padding(further))

    @functools.cached_property
    def _waves(self) -> str:
        reach = self.config.max_position_embeddings
        distances = np.arange(reach, -reach - 1, -1, dtype=np.float32)
        angles = distances[:, None] * positions.frequencies(self.size)
        table = self.graph.matrix("waves", np.hstack([np.sin(angles), np.cos(angles)]))
        return self.op("Gather", table, self.op("Add", self.offsets, reach))

    @functools.cached_property
    def _is_own_segment(self) -> str:
        ids = self.in_rows_of_ids(str(self.graph.segment_ids))
        return self.op(
            "Equal", self.op("Unsqueeze", ids, [1, 3]), self.op("Unsqueeze", ids, [1, 2])
        )


KINDS: dict[str, type[Attention]] = {
    "plain": Attention,
    "rotary": RotaryAttention,
    "biased": BiasedAttention,
    "disentangled": DisentangledAttention,
    "relative": RelativeAttention,
}
