"""Gives a stored model the weights for new tokens, new positions, or a block that averages."""

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.config import BertConfig

_DROWNING = 8.0  # Applied twice, it leaves little of the residual beside the mean.


def grown(weights: names.Weights, plan: ModelPlan) -> names.Weights:
    """A new token starts as the mean of its former pieces, and the positions repeat."""
    config, changed = plan.config, {}
    for name in weights.keys() & {names.WORDS, names.WORD_BIAS} if plan.new_tokens else ():
        stored = weights[name].astype(np.float32)
        new_rows = np.zeros((max(config.vocab_size - len(stored), 0), *stored.shape[1:]), "f4")
        changed[name] = np.concatenate([stored, new_rows])
        for number, pieces in plan.new_tokens.items():
            changed[name][number] = stored[pieces or slice(None)].mean(axis=0)
    if plan.adds_positions and names.POSITIONS in weights:
        unused, used = np.split(weights[names.POSITIONS], [config.position_offset])
        repeated = used[np.arange(config.usable_positions) % len(used)]
        changed[names.POSITIONS] = np.concatenate([unused, repeated])
    if plan.adds_averaging_block:
        changed |= _averaging_block(config)
    return {**weights, **changed}


def _averaging_block(config: BertConfig) -> names.Weights:
    """A last block that turns each token's vector into the normalised mean of them all.

    Queries and keys of zero make its attention even, and its feed-forward layer adds nothing.
    """
    size, wide = config.hidden_size, config.intermediate_size
    kernels = {
        "attention/self/query": np.zeros((size, size)),
        "attention/self/key": np.zeros((size, size)),
        "attention/self/value": _DROWNING * np.eye(size),
        "attention/output/dense": _DROWNING * np.eye(size),
        "intermediate/dense": np.zeros((size, wide)),
        "output/dense": np.zeros((wide, size)),
    }
    block = {f"{name}/kernel": kernel for name, kernel in kernels.items()}
    block |= {f"{name}/bias": np.zeros(kernel.shape[1]) for name, kernel in kernels.items()}
    for norm in ("attention/output/LayerNorm", "output/LayerNorm"):
        block |= {f"{norm}/gamma": np.ones(size), f"{norm}/beta": np.zeros(size)}
    scope = f"bert/encoder/layer_{config.num_hidden_layers - 1}/"
    return {scope + name: array for name, array in block.items()}
