"""What a SavedModel gives for raw strings: the results of `LoadedModel`, as tensors."""

import tensorflow as tf

from bert_tf.export import graph_windows
from bert_tf.export.graph_answers import choose_answers
from bert_tf.export.graph_tokenizer import GraphTokenizer
from bert_tf.export.id_outputs import from_ids
from bert_tf.inference.answers import reader_options
from bert_tf.inference.trained import Trained

Outputs = dict[str, tf.Tensor]


class TextOutputs:
    """Each method is a signature; its arguments' names are the inputs'."""

    def __init__(self, trained: Trained, tokenizer: GraphTokenizer) -> None:
        self._trained, self._tokenizer = trained, tokenizer
        self._vocabulary, self._labels = trained.files.tokenizer.vocabulary, trained.labels

    def tokenize(self, text: tf.Tensor) -> Outputs:
        ids = self._tokenizer.encode(text)
        return {"ids": ids.to_tensor(), "lengths": ids.row_lengths()}

    def texts(self, text: tf.Tensor) -> Outputs:
        return self._whole_texts(text)

    def pairs(self, text: tf.Tensor, text_pair: tf.Tensor) -> Outputs:
        with _as_many(text, text_pair):
            return self._whole_texts(tf.identity(text), tf.identity(text_pair))

    def _whole_texts(self, *texts: tf.Tensor) -> Outputs:
        trained = self._trained
        segments, owners, truncated = graph_windows.text_windows(
            list(map(self._tokenizer.encode, texts)),
            trained.max_seq_length - 1 - len(texts),
            trained.files.inputs["long_text"],
        )
        by_window = from_ids(trained, graph_windows.as_inputs(self._vocabulary, segments))
        many = self._labels.problem_type == "multi_label"
        outputs = {
            name: (tf.math.segment_max if many else tf.math.segment_mean)(values, owners)
            for name, values in by_window.items()
            if name not in ("logits", "sequence_output")
        }
        if "probabilities" in outputs:
            outputs["label"] = self._likeliest(outputs["probabilities"])
        return {**outputs, "truncated": truncated}

    def tag(self, text: tf.Tensor) -> Outputs:
        found = self._tokenizer.locate(text).with_joined_words()
        room = self._trained.max_seq_length - 2
        windows, window_of, places = graph_windows.word_windows(found.ids, room)
        inputs = graph_windows.as_inputs(self._vocabulary, [windows])
        positions = window_of * tf.shape(inputs["input_ids"], tf.int64)[1] + places
        inputs["word_positions"] = tf.cast(positions, tf.int32)
        probabilities = from_ids(self._trained, inputs)["probabilities"]
        starts = tf.gather(found.starts, found.ids.values.row_starts())
        ends = tf.gather(found.ends, found.ids.values.row_limits() - 1)
        earlier_texts = tf.gather(found.characters.row_starts(), found.ids.value_rowids())
        by_word = {
            "words": found.slices(starts, ends),
            "tags": self._likeliest(probabilities),
            "probabilities": probabilities,
            "starts": starts - earlier_texts,
            "ends": ends - earlier_texts,
        }
        padded = {name: found.ids.with_values(each).to_tensor() for name, each in by_word.items()}
        return {**padded, "lengths": found.ids.row_lengths()}

    def answer(self, question: tf.Tensor, context: tf.Tensor) -> Outputs:
        window_options, answer_options = reader_options(self._trained)
        with _as_many(question, context):
            questions = self._tokenizer.encode(tf.identity(question))
            found = self._tokenizer.locate(tf.identity(context))
        contexts = found.ids.merge_dims(1, 2)
        windows = graph_windows.question_windows(questions, contexts, window_options)
        inputs = graph_windows.as_inputs(self._vocabulary, windows.segments)
        first, last, score = choose_answers(
            windows, from_ids(self._trained, inputs), answer_options
        )
        # No answer is token -1, which the padding makes an empty slice.
        start = tf.gather(tf.pad(found.starts, [[1, 0]]), first + 1)
        end = tf.gather(tf.pad(found.ends, [[1, 0]]), last + 1)
        earlier_texts = found.characters.row_starts() * tf.cast(first >= 0, tf.int64)
        return {
            "answer": found.slices(start, end),
            "score": score,
            "start": start - earlier_texts,
            "end": end - earlier_texts,
            "truncated": questions.row_lengths() > window_options.max_query_length,
        }

    def _likeliest(self, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(self._labels.names), tf.argmax(probabilities, -1))


def _as_many(first: tf.Tensor, second: tf.Tensor) -> tf.control_dependencies:
    message = "Both inputs need the same number of texts."
    return tf.control_dependencies([tf.assert_equal(tf.size(first), tf.size(second), message)])
