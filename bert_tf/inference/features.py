"""Each token's vectors in chosen layers, in the format of the original's extract_features.py."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.inference.runner import Batch, Runner
from bert_tf.inference.texts import make_windows
from bert_tf.inference.trained import Trained
from bert_tf.modeling.layers import gather_tokens
from bert_tf.modeling.models import visible_keys


class FeatureWriter:
    """`layers` count the blocks from 0, or from -1 at the top."""

    def __init__(self, trained: Trained, layers: Sequence[int]) -> None:
        self._trained, self._layers = trained, layers
        self._runner = Runner(trained, self._forward, by_token=True)
        self.written = self.truncated = 0

    def _forward(self, batch: Batch) -> tf.Tensor:
        encoder, outputs = self._trained.encoder, []
        hidden = encoder.embeddings(batch["input_ids"], batch["segment_ids"], batch["position_ids"])
        for block in encoder.blocks:
            hidden = block(hidden, visible_keys(batch["input_mask"]))
            outputs.append(hidden)
        return tf.stack([gather_tokens(outputs[n], batch["positions"]) for n in self._layers], 1)

    def json_lines(self, lines: Iterable[str], batch_size: int) -> Iterator[str]:
        tokens, examples = self._trained.files.tokenizer.vocabulary.tokens, map(self._split, lines)
        while chunk := list(itertools.islice(examples, batch_size)):
            made, truncated = make_windows(self._trained, chunk)
            self.truncated += sum(truncated)
            for ids, vectors in zip(made.token_ids, self._runner.run(made), strict=True):
                features = [
                    {"token": tokens[number], "layers": self._by_layer(layers)}
                    for number, layers in zip(ids, vectors, strict=True)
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
        return pair.groups() if self._trained.files.tokenizer.encode(pair[2]) else (pair[1],)
