"""The graph's tokenizer and windows against those in Python, on random texts."""

import pkgutil

import pytest
import tensorflow as tf

from bert_tf import Tokenizer, Vocabulary
from bert_tf.export import graph_text
from bert_tf.export.graph_text import GraphTokenizer
from bert_tf.tasks import registry
from tests.support import MODEL
from tests.toy_models import random_texts


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that the texts here take several."""
    monkeypatch.setattr(graph_text, "_TOKENS_AT_ONCE", 1000)


def in_graph(model):
    task = model._model.task
    runner = model._model.runners.runner(task, with_losses=True)  # That is TensorFlow's.
    return pkgutil.resolve_name(registry.training_of(task).exporter)(task, runner)


@pytest.mark.parametrize("lower, strip", [(True, True), (True, False), (False, False)])
def test_ids_and_offsets(lower, strip):
    tokenizer = Tokenizer(Vocabulary.from_file(MODEL["vocab_file"]), lower, strip)
    texts = random_texts(200, 12)
    found = GraphTokenizer(tokenizer).locate(tf.constant(texts))
    tokens = [(text, token) for text in texts for token in tokenizer.tokenize_with_offsets(text)]
    assert found.ids.merge_dims(1, 2).to_list() == list(map(tokenizer.encode, texts))
    slices = [each.decode() for each in found.slices(found.starts, found.ends).numpy()]
    assert slices == [text[token.start : token.end] for text, token in tokens]


@pytest.mark.parametrize("long_text", ["whole", "windows", "truncate", "head_tail"])
def test_long_pairs(long_text, loaded):
    model = loaded("regressor", long_text=long_text, max_seq_length=21)
    firsts, seconds = random_texts(60, 25), random_texts(60, 25, seed=1)
    found = in_graph(model).pairs(tf.constant(firsts), tf.constant(seconds))
    expected = model.classify(list(zip(firsts, seconds, strict=True)))
    assert found["score"].numpy() == pytest.approx([each.score for each in expected], abs=1e-4)
    assert found["truncated"].numpy().tolist() == [each.truncated for each in expected]


@pytest.mark.parametrize(
    "texts", [[*random_texts(40, 30), "at sea.Then U.S"], ["", " "]], ids=["random", "empty"]
)
def test_tags(texts, loaded):
    found = in_graph(loaded("tagger")).tag(tf.constant(texts))
    for number, result in enumerate(loaded("tagger").tag(texts)):
        tags, starts, probabilities = (
            found[key][number, : found["lengths"][number]].numpy()
            for key in ("tags", "starts", "probabilities")
        )
        assert [*zip(tags, starts, strict=True)] == [
            (w.tag.encode(), w.start) for w in result.words
        ]
        assert probabilities.max(-1) == pytest.approx([w.score for w in result.words], abs=1e-4)


@pytest.mark.parametrize("may_decline, longest", [(True, None), (False, 2), (False, 10**9)])
def test_answers(may_decline, longest, loaded):
    model = loaded("reader", version_2_with_negative=may_decline, max_answer_length=longest)
    questions, contexts = random_texts(60, 12), ["", *random_texts(59, 80, seed=1)]
    found = in_graph(model).answer(tf.constant(questions), tf.constant(contexts))
    expected = model.answer(questions, contexts)
    assert [text.decode() for text in found["answer"].numpy()] == [each.text for each in expected]
    for key in ("score", "start", "end", "truncated"):
        assert found[key].numpy().tolist() == pytest.approx(
            [vars(a)[key] for a in expected], abs=1e-4
        )


@pytest.mark.parametrize("kind, method, texts", [("tagger", "tag", 1), ("reader", "answer", 2)])
def test_the_model_gets_a_long_texts_windows_a_few_at_a_time(kind, method, texts, loaded):
    exporter, sizes = in_graph(loaded(kind)), []
    from_ids = exporter.from_ids

    def watched(inputs):
        size = tf.size(inputs["input_ids"])
        tf.numpy_function(lambda size: sizes.append(int(size)), [size], [])
        return from_ids(inputs)

    exporter.from_ids = watched
    signature = tf.function(getattr(exporter, method), autograph=False)
    signature(*[tf.constant(["the pilot leaves " * 500])] * texts)
    assert max(sizes) <= 1000 < sum(sizes)
