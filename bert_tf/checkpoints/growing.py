"""Gives a stored model the rows for new tokens and new positions."""

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan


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
    return {**weights, **changed}
