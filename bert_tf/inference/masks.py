"""Proposes tokens for each [MASK] in a text."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.inference.results import Filling
from bert_tf.inference.runner import Batch, Runner, model_inputs
from bert_tf.inference.trained import Trained
from bert_tf.inputs.sequences import NOT_READ, SequenceList


class MaskFiller:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._vocabulary = trained, trained.files.tokenizer.vocabulary
        self._runner = Runner(trained, self._forward, by_token=True)

    def _forward(self, batch: Batch) -> tf.Tensor:
        inputs = {**model_inputs(batch), "masked_lm_positions": batch["positions"]}
        logits = self._trained.keras_model(inputs)["masked_lm_logits"]
        return tf.nn.softmax(tf.cast(logits, tf.float32))[:, : len(self._vocabulary)]

    def predict(self, texts: Sequence[str], top_k: int) -> list[list[Filling]]:
        made, all_masks = SequenceList(self._vocabulary), []
        room = self._trained.max_seq_length - 2
        for number, text in enumerate(texts):
            tokens = self._trained.files.tokenizer.tokenize_with_masks(text)
            ids = [token.id for token in tokens]
            places = [place for place, id_ in enumerate(ids) if id_ == self._vocabulary.mask_id]
            all_masks.append([tokens[place] for place in places])
            # In a text that is too long, each mask gets the window around it.
            starts = np.clip(np.array(places) - room // 2, 0, max(len(ids) - room, 0)).tolist()
            for start, group in itertools.groupby(zip(starts, places, strict=True), lambda p: p[0]):
                window = ids[start : start + room]
                read = np.full(len(window) + 2, NOT_READ)
                read[[place - start + 1 for _, place in group]] = 0
                made.add(number, [window], read)
        rows = itertools.chain.from_iterable(self._runner.run(made))
        return [
            [
                Filling(token, score, number, mask.start, mask.end)
                for number, mask in enumerate(masks)
                for token, score in self._likeliest(next(rows), top_k)
            ]
            for masks in all_masks
        ]

    def _likeliest(self, row: np.ndarray, count: int) -> list[tuple[str, float]]:
        best = np.argpartition(-row, min(count, len(row)) - 1)[:count]
        return [(self._vocabulary.tokens[n], float(row[n])) for n in best[np.argsort(-row[best])]]
