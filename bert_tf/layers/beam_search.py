"""Beam search as one graph. With one beam it is greedy. Its results are those of transformers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bert_tf.checkpoints.generation_config import GenerationConfig
from bert_tf.layers.blocks import KeyValue
from bert_tf.layers.encoder import Tensors
from bert_tf.layers.models import BertSeq2Seq

_IMPOSSIBLE = -1e9  # As a log-probability.


class _Beams(NamedTuple):
    """The sources that are still being searched. `numbers` are their places in the batch.

    `ids` [sources, beams, length] are their unfinished outputs, and `totals` the log-probabilities
    of those. `finished` [sources, beams] has the scores of their best finished ones, in order.
    """

    numbers: tf.Tensor
    ids: tf.Tensor
    totals: tf.Tensor
    finished: tf.Tensor
    caches: list[KeyValue]
    source_kv: list[KeyValue]
    source_mask: tf.Tensor


class _Best(NamedTuple):
    """Each source's best finished output, without its first token and padded with -1."""

    ids: tf.Tensor
    scores: tf.Tensor


def search(model: BertSeq2Seq, inputs: Tensors, settings: GenerationConfig) -> dict[str, tf.Tensor]:
    """Generates for padded sources. The `settings` may be tensors, so that one graph serves all.

    Gives `output_ids` [sources, length] padded with -1, `score` and `reached_max_length`.
    """
    count = tf.shape(inputs["input_ids"])[0]
    best = _Best(tf.fill([count, settings.max_target_length], -1), tf.zeros([count]))
    start = _start(model, inputs, settings), best
    _, best = tf.while_loop(
        lambda state, _: tf.size(state.numbers) > 0,
        lambda state, best: _step(model, settings, state, best),
        start,
        tf.nest.map_structure(_any_size, start),
        parallel_iterations=1,
    )
    has_ended = tf.reduce_any(best.ids == settings.end_id, 1) | (best.ids[:, 0] < 0)
    ids = tf.where(best.ids == settings.end_id, -1, best.ids)
    return {"output_ids": ids, "score": best.scores, "reached_max_length": ~has_ended}


def _any_size(tensor: tf.Tensor) -> tf.TensorShape:
    """A shape invariant for the loop. Only keys and values keep their heads' number and size."""
    rank = tensor.shape.rank
    return tf.TensorShape(
        [None, tensor.shape[1], None, tensor.shape[3]] if rank == 4 else [None] * rank
    )


def _start(model: BertSeq2Seq, inputs: Tensors, settings: GenerationConfig) -> _Beams:
    """Encodes the sources, and gives each one beam. An empty source gets an empty output."""
    is_token = inputs["input_mask"] != 0
    numbers = _where(tf.math.count_nonzero(is_token, 1) > 2)
    source = tf.gather(model.encoder(inputs)["sequence_output"], numbers)
    source_kv = [block.cross_attention.project_kv(source) for block in model.decoder.blocks]
    count = tf.size(numbers)
    return _Beams(
        numbers=numbers,
        ids=tf.fill([count, 1, 1], settings.start_id),
        totals=tf.zeros([count, 1]),
        finished=tf.fill([count, settings.num_beams], _IMPOSSIBLE),
        caches=[(keys[:, :, :0], values[:, :, :0]) for keys, values in source_kv],
        source_kv=source_kv,
        source_mask=tf.gather(is_token, numbers)[:, None],
    )


def _step(
    model: BertSeq2Seq, settings: GenerationConfig, state: _Beams, best: _Best
) -> tuple[_Beams, _Best]:
    """Extends each beam by a token, and drops the sources that are done."""
    count, beams, length = tf.unstack(tf.shape(state.ids), 3)
    logits, caches = _next_logits(model, state)
    totals, parents, tokens = _candidates(logits, state, settings)
    ids = tf.concat([tf.gather(state.ids, parents, batch_dims=1), tokens[:, :, None]], 2)
    ends = (tokens == settings.end_id) | (length >= settings.max_target_length)
    penalty = tf.cast(length, tf.float32) ** settings.length_penalty

    # Only a candidate that would have got a beam may finish.
    scores = tf.where(ends, totals / penalty, _IMPOSSIBLE)[:, : settings.num_beams]
    best = _with_better(best, state, ids, scores)
    finished = tf.math.top_k(tf.concat([state.finished, scores], 1), settings.num_beams).values

    going_on = tf.minimum(settings.num_beams, tf.shape(totals)[1])
    totals, chosen = tf.math.top_k(tf.where(ends, _IMPOSSIBLE, totals), going_on)
    # A source is done once its best beam, were it to end now, would beat none of the finished.
    may_improve = (totals[:, 0] / penalty > finished[:, -1]) & (totals[:, 0] > _IMPOSSIBLE)
    stops_early = tf.cast(settings.early_stopping, tf.bool) & (finished[:, -1] > _IMPOSSIBLE)
    kept = _where(may_improve & ~stops_early)
    parents = tf.gather(parents, chosen, batch_dims=1) + beams * tf.range(count)[:, None]
    rows = tf.reshape(tf.gather(parents, kept), [-1])

    def of_kept(tensor: tf.Tensor) -> tf.Tensor:
        return tf.gather(tensor, kept)

    return _Beams(
        numbers=of_kept(state.numbers),
        ids=of_kept(tf.gather(ids, chosen, batch_dims=1)),
        totals=of_kept(totals),
        finished=of_kept(finished),
        caches=tf.nest.map_structure(lambda cache: tf.gather(cache, rows), caches),
        source_kv=tf.cond(
            tf.size(kept) < count,  # They are large, so they are copied only when they change.
            lambda: tf.nest.map_structure(of_kept, state.source_kv),
            lambda: state.source_kv,
        ),
        source_mask=of_kept(state.source_mask),
    ), best


def _next_logits(model: BertSeq2Seq, state: _Beams) -> tuple[tf.Tensor, list[KeyValue]]:
    """Runs the decoder for one token: logits [sources * beams, vocabulary], and the caches."""
    position = tf.shape(state.ids)[2] - 1
    hidden, caches = model.embed_target(state.ids[:, :, -1], position[None, None]), []
    for block, cache, key_value in zip(
        model.decoder.blocks, state.caches, state.source_kv, strict=True
    ):
        hidden, cache = block.step(hidden, cache, key_value, state.source_mask)
        caches.append(cache)
    logits = model.logits(tf.reshape(hidden, [-1, model.config.hidden_size]))
    return tf.cast(logits, tf.float32), caches


def _candidates(
    logits: tf.Tensor, state: _Beams, settings: GenerationConfig
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each source's likeliest continuations: their log-probabilities, beams and tokens."""
    count, _, length = tf.unstack(tf.shape(state.ids), 3)
    allowed = _log_probabilities(logits, tf.reshape(state.ids, [-1, length]), settings)
    # One of a beam's tokens may end it, and all the others that are chosen may be its own.
    each = tf.minimum(settings.num_beams + 1, logits.shape[-1])
    values, tokens = tf.math.top_k(allowed, each)
    totals = tf.reshape(tf.reshape(state.totals, [-1, 1]) + values, [count, -1])
    totals, places = tf.math.top_k(totals, tf.minimum(2 * settings.num_beams, tf.shape(totals)[1]))
    return totals, places // each, tf.gather(tf.reshape(tokens, [count, -1]), places, batch_dims=1)


def _log_probabilities(logits: tf.Tensor, ids: tf.Tensor, settings: GenerationConfig) -> tf.Tensor:
    """The log-probabilities of the token after each row of `ids`, with penalties and bans."""
    penalty, size = settings.repetition_penalty, settings.no_repeat_ngram_size
    # transformers penalises the logits in a greedy search, and the log-probabilities with beams.
    is_greedy, penalizes = tf.equal(settings.num_beams, 1), tf.not_equal(penalty, 1)
    values = _changed_if(penalizes & is_greedy, _penalized, logits, ids, penalty)
    values = tf.nn.log_softmax(values)
    values = _changed_if(penalizes & ~is_greedy, _penalized, values, ids, penalty)
    values = _changed_if(tf.greater(size, 0), _without_repeats, values, ids, size)
    is_too_short = tf.shape(ids)[1] <= settings.min_target_length
    return _changed_if(is_too_short, _without_token, values, settings.end_id)


def _changed_if(
    condition: tf.Tensor, change: Callable[..., tf.Tensor], values: tf.Tensor, *arguments: Any
) -> tf.Tensor:
    return tf.cond(condition, lambda: change(values, *arguments), lambda: values)


def _penalized(values: tf.Tensor, ids: tf.Tensor, penalty: tf.Tensor | float) -> tf.Tensor:
    """Lowers each token that its row of `ids` already has (Keskar et al. 2019)."""
    rows = tf.broadcast_to(tf.range(tf.shape(ids)[0])[:, None], tf.shape(ids))
    seen = tf.gather(values, ids, batch_dims=1)
    lowered = tf.where(seen < 0, seen * penalty, seen / penalty)
    return tf.tensor_scatter_nd_update(values, tf.stack([rows, ids], 2), lowered)


def _without_token(values: tf.Tensor, token: tf.Tensor | int) -> tf.Tensor:
    return tf.where(tf.range(values.shape[-1]) == token, _IMPOSSIBLE, values)


def _without_repeats(values: tf.Tensor, ids: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    """Bans each token that would complete an n-gram which its row of `ids` already has."""
    length = tf.shape(ids)[1]
    starts, before = tf.range(tf.maximum(length - size + 1, 0)), tf.range(tf.maximum(size - 1, 0))
    latest = tf.gather(ids, tf.maximum(length - size + 1 + before, 0), axis=1)
    begins_alike = tf.reduce_all(
        tf.gather(ids, starts[:, None] + before, axis=1) == latest[:, None], 2
    )
    rows, places = tf.unstack(tf.cast(tf.where(begins_alike), tf.int32), 2, axis=1)
    tokens = tf.gather_nd(ids, tf.stack([rows, places + size - 1], 1))
    banned = tf.stack([rows, tokens], 1)
    return tf.tensor_scatter_nd_update(values, banned, tf.fill(tf.shape(rows), _IMPOSSIBLE))


def _with_better(best: _Best, state: _Beams, ids: tf.Tensor, scores: tf.Tensor) -> _Best:
    """Updates `best` from the `ids` and `scores` of the candidates that have just finished."""
    top, score = tf.argmax(scores, 1), tf.reduce_max(scores, 1)
    better = _where(score > state.finished[:, 0])
    outputs = tf.gather(tf.gather(ids, top, batch_dims=1), better)[:, 1:]
    room = tf.shape(best.ids)[1] - tf.shape(outputs)[1]
    places = tf.gather(state.numbers, better)[:, None]
    return _Best(
        tf.tensor_scatter_nd_update(
            best.ids, places, tf.pad(outputs, [[0, 0], [0, room]], constant_values=-1)
        ),
        tf.tensor_scatter_nd_update(best.scores, places, tf.gather(score, better)),
    )


def _where(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(condition)[:, 0], tf.int32)
