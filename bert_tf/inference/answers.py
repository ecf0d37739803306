"""Answers questions with slices of their contexts, as `run_squad` does."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import special

from bert_tf.inference.results import Answer
from bert_tf.inference.runner import Batch, Runner, model_inputs
from bert_tf.inference.trained import Trained
from bert_tf.inputs.question_windows import Window, WindowOptions, locate_tokens, slide
from bert_tf.inputs.sequences import SequenceList
from bert_tf.scoring.answers import AnswerOptions, choose_answer


def reader_options(trained: Trained) -> tuple[WindowOptions, AnswerOptions]:
    inputs, length = trained.files.inputs, trained.max_seq_length
    query_length = inputs.get("max_query_length", 64)
    if query_length + 3 >= length:
        query_length = (length - 3) // 2
    return (
        WindowOptions(length, inputs.get("doc_stride", 128), query_length),
        AnswerOptions(
            n_best_size=inputs.get("n_best_size", 20),
            max_answer_length=min(int(inputs.get("max_answer_length", 30)), length),
            version_2_with_negative=bool(inputs.get("version_2_with_negative")),
            null_score_diff_threshold=inputs.get("null_score_diff_threshold", 0.0),
        ),
    )


class Reader:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._tokenizer = trained, trained.files.tokenizer
        self._window_options, self._answer_options = reader_options(trained)
        self._runner = Runner(trained, self._forward, by_token=True)

    def _forward(self, batch: Batch) -> tf.Tensor:
        found = self._trained.keras_model(model_inputs(batch))
        logits = tf.stack([found["start_logits"], found["end_logits"]], -1)
        return tf.gather(tf.reshape(logits, [-1, 2]), batch["positions"])

    def predict(self, examples: Sequence[tuple[str, ...]]) -> list[Answer]:
        locate = functools.cache(functools.partial(locate_tokens, self._tokenizer))
        made, plans = SequenceList(self._tokenizer.vocabulary), []
        for number, (question, context) in enumerate(examples):
            (ids, characters), whole = locate(context), self._tokenizer.encode(question)
            query = whole[: self._window_options.max_query_length]
            windows = list(slide(len(ids), len(query), self._window_options))
            for window in windows:
                made.add(number, [query, ids[window.start : window.end]])
            plans.append((context, characters, windows, len(query) < len(whole)))
        logits = (rows.T for rows in self._runner.run(made))
        return [self._result(*plan, list(itertools.islice(logits, len(plan[2])))) for plan in plans]

    def _result(
        self,
        context: str,
        characters: np.ndarray,
        windows: list[Window],
        truncated: bool,
        logits: list[np.ndarray],
    ) -> Answer:
        found = choose_answer(context, characters, windows, logits, self._answer_options)
        if found.place is None:
            least_sure = min(logits, key=lambda both: both[:, 0].sum())
            return Answer("", float(special.softmax(least_sure, 1)[:, 0].prod()), 0, 0, truncated)
        number, first, last = found.place
        shift = windows[number].position - windows[number].start
        starts, ends = special.softmax(logits[number], 1)
        score = float(starts[first + shift] * ends[last + shift])
        start, end = int(characters[first, 0]), int(characters[last, 1])
        return Answer(found.text, score, start, end, truncated)
