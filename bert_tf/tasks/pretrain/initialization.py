"""Initial weights with which attention starts on each token's neighbours.

From random weights, a small BERT stalls for thousands of steps before any head finds the tokens
beside a masked one. Only initial values change here, so the result is an ordinary BERT.
"""

from typing import Any

import numpy as np

from bert_tf.config import BertConfig

_FREQUENCIES = 16
_SLOWEST, _FASTEST = 0.05, 2.6  # Radians for each position.
_POSITION_SHARE = 0.39
_NEIGHBOUR_LOGIT = 2.9
_OFFSETS = (-1, 1)


def initialize(model: Any, counts: np.ndarray) -> None:
    """Changes a `BertPretrainer`'s random weights. `counts` has each token's count in the text."""
    config: BertConfig = model.config
    head_size = config.hidden_size // config.num_attention_heads
    frequencies = np.geomspace(_SLOWEST, _FASTEST, min(_FREQUENCIES, head_size // 2))
