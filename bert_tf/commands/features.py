"""Each token's vectors in chosen layers, in the format of the original's extract_features.py."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.windows import check_pairs, make_windows
from bert_tf.layers.blocks import gather_tokens
from bert_tf.layers.encoder import BertEncoder
from bert_tf.runtime.runner import Runner
from bert_tf.tokenization.wordpiece import Tokenizer


class FeatureWriter:
    """`layers` count the blocks from 0, or from -1 at the top."""

    by_token = True

    def __init__(
        self, encoder: BertEncoder, tokenizer: Tokenizer, max_seq_length: int, layers: Sequence[int]
    ) -> None:
        self._encoder, self._tokenizer = encoder, tokenizer
        self._max_seq_length, self._layers = max_seq_length, layers
        self.written = self.truncated = 0

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = packing.pack(examples, shapes)
        return {**batch, "positions": packing.marked_tokens(examples, batch)[1]}

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        _, *by_block = model.hidden_states(batch)
        chosen = [gather_tokens(by_block[number], batch["positions"]) for number in self._layers]
        return {"vectors": tf.stack(chosen, 1)}

    def json_lines(self, lines: Iterable[str], batch_size: int) -> Iterator[str]:
        tokens, examples = self._tokenizer.vocabulary.tokens, map(self._split, lines)
        runner = Runner(self, self._encoder)
        while chunk := list(itertools.islice(examples, batch_size)):
            windows, truncated = make_windows(
                chunk, self._tokenizer, self._max_seq_length, "truncate"
            )
            windows.mark_tokens_from(0)
            self.truncated += sum(truncated)
            for ids, outputs in zip(windows.token_ids, runner.run(windows.finish()), strict=True):
                features = [
                    {"token": tokens[number], "layers": self._by_layer(vectors)}
                    for number, vectors in zip(ids, outputs["vectors"], strict=True)
                ]
                # The misspelt key is the original's.
                yield json.dumps({"linex_index": self.written, "features": features}) + "\n"
                self.written += 1

    def _by_layer(self, vectors: np.ndarray) -> list[dict[str, object]]:
        rounded = vectors.astype(np.float64).round(6).tolist()
        return [{"index": n, "values": row} for n, row in zip(self._layers, rounded, strict=True)]

    def _split(self, line: str) -> tuple[str, ...]:
        """As in the original, a second text that gives no tokens is no second text."""
        pair = re.fullmatch(r"(.*) \|\|\| (.*)", line.strip())
        if pair is None:
            return (line,)
        if not self._tokenizer.encode(pair[2]):
            return (pair[1],)
        check_pairs(self._encoder.config, self._tokenizer)
        return pair.groups()
