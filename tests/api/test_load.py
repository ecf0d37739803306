import csv
import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import UserError
from bert_tf.tokenization.tokenizer_files import USUAL_VOCAB_FILES
from tests.support import MODEL, ORACLE, ROOT
from tests.toy_models import random_texts


def test_importing_and_a_wrong_path_need_no_tensorflow():
    code = """if True:
        import sys, bert_tf
        try:
            bert_tf.load("./no/such/model")
        except bert_tf.UserError as error:
            print(error, "tensorflow" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert said == "./no/such/model does not exist. False\n"


def test_the_originals_checkpoint_gives_the_originals_probabilities():
    model = bert_tf.load(ORACLE / "classifier/model.ckpt", **MODEL)
    with (ORACLE / "mrpc/test.tsv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]
    found = [list(each.probabilities.values()) for each in model.classify([r[3:5] for r in rows])]
    expected = np.loadtxt(ORACLE / "expected/classifier_test_results.tsv")
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (model.task, model.labels) == ("classify", ("0", "1"))


def test_answers_are_the_originals_and_slices_of_their_contexts(loaded):
    articles = json.loads((ORACLE / "squad.json").read_text("utf-8"))["data"]
    expected = json.loads((ORACLE / "expected/squad_predictions.json").read_text("utf-8"))
    for paragraph in (each for article in articles for each in article["paragraphs"]):
        context, questions = paragraph["context"], paragraph["qas"]
        answers = loaded("reader").answer([each["question"] for each in questions], context)
        for question, answer in zip(questions, answers, strict=True):
            assert answer.text == expected[question["id"]] == context[answer.start : answer.end]
            assert 0 < answer.score <= 1
    assert loaded("reader").answer("Who?", "").text == ""
    assert loaded("reader").answer("who " * 17, "The pilot.").truncated
    with pytest.raises(UserError, match="as many questions as contexts"):
        loaded("reader").answer(["Who?"], ["One.", "Two."])


def test_one_a_list_an_endless_iterator_and_threads_agree(loaded, toy):
    model, texts = loaded("topics"), random_texts(300, 30)

    def table(results):
        return np.array([list(each.probabilities.values()) for each in results])

    together = table(model.classify(texts))
    assert together.std(axis=0).min() > 0.01
    endless = model.classify(itertools.cycle(texts))
    np.testing.assert_allclose(table(itertools.islice(endless, 300)), together, atol=1e-5)
    fresh = bert_tf.load(toy("topics"))
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_allclose(table(pool.map(fresh.classify, texts)), together, atol=1e-5)
    assert model.classify([]) == [] and model.embed([]).shape == (0, 32)
    for result in model.classify(np.array(texts[:20])):
        assert set(result.labels) == {n for n, p in result.probabilities.items() if p > 0.5}


def test_classes_are_those_of_run_classifier(loaded, run, tmp_path, toy):
    texts = random_texts(20, 40, seed=1)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"Satz": t}) + "\n" for t in texts))
    flags = {"init_checkpoint": toy("topics"), "test_file": tmp_path / "in.jsonl"}
    run("run_classifier", {**flags, "output_dir": tmp_path})
    found = [list(each.probabilities.values()) for each in loaded("topics").classify(texts)]
    np.testing.assert_allclose(found, np.loadtxt(tmp_path / "test_results.tsv"), atol=1e-5)


def test_long_and_empty_texts(caplog, loaded):
    model, long = loaded("regressor", long_text="truncate"), "the harbour " * 50_000
    short, cut = model.classify(["", long])
    assert (short.label, short.truncated, cut.truncated) == (None, False, True)
    assert cut.score == pytest.approx(model.classify("the harbour " * 31).score, abs=1e-5)
    assert not loaded("topics").classify(long[:2000]).truncated
    model.embed(long)
    assert "1 of 1 text(s) are cut to 64 tokens" in caplog.text


def test_every_word_gets_a_tag_and_entities_are_whole_words(loaded):
    model, texts = loaded("tagger"), random_texts(40, 40)
    results = model.tag(texts)
    assert sum(len(result.entities) for result in results) > 40
    for text, result in zip(texts, results, strict=True):
        words = " ".join(word.text for word in result.words)
        assert model.tokenizer.encode(words) == model.tokenizer.encode(text)
        for each in (*result.words, *result.entities):
            assert each.text == text[each.start : each.end] != ""
        assert {each.start for each in result.entities} <= {word.start for word in result.words}
        assert {each.end for each in result.entities} <= {word.end for word in result.words}
    words = [word.text for word in model.tag("O'Brien's Baden-Baden - 3.5, 北京.").words]
    assert words == ["O'Brien", "'", "s", "Baden-Baden", "-", "3.5", ",", "北", "京", "."]
    [split] = model.tag([["U.N.", "\u00ad", "New York"]])
    assert [word.text for word in split.words] == ["U.N.", "\u00ad", "New York"]


def test_masks_are_filled_in_order_even_in_a_long_text(loaded):
    model, text = loaded("pretrained"), "[MASK] harbour " + "opens at five " * 100 + "[MASK]."
    found = model.fill_mask(text, top_k=1000)
    assert [filling.mask for filling in found] == [0] * 415 + [1] * 415
    assert {text[each.start : each.end] for each in found} == {"[MASK]"}
    scores = [filling.score for filling in found[415:]]
    assert scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1, abs=1e-4)
    tail = " ".join(text.split()[-61:])
    assert len(model.tokenizer.tokenize_with_masks(tail)) == 62
    assert model.fill_mask(tail, 1)[0].score == pytest.approx(scores[0], abs=1e-6)


def test_embeddings_are_the_originals_vectors(loaded):
    line = json.loads((ORACLE / "expected/features.jsonl").read_text().splitlines()[0])
    vectors = np.array([token["layers"][0]["values"] for token in line["features"]])
    text, model = "The harbour opens at five in the morning.", loaded("pretrained")
    np.testing.assert_allclose(model.embed(["Bread.", text])[1], vectors.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(model.embed(text, "cls"), vectors[0], atol=1e-4)
    rough = loaded("pretrained", precision="bfloat16", engine="tensorflow").embed(text, "cls")
    assert 1e-4 < np.abs(rough - vectors[0]).max() < 0.2


@pytest.mark.parametrize(
    "kind, score",
    [
        ("topics", lambda model: model.classify("Fresh bread.").score),
        ("tagger", lambda model: model.tag("Fresh bread.").words[0].score),
        ("reader", lambda model: model.answer("What?", "Fresh bread.").score),
        ("pretrained", lambda model: model.fill_mask("Fresh [MASK].")[0].score),
    ],
)
def test_every_head_in_bfloat16_stays_near_float32(kind, score, loaded):
    assert score(loaded(kind, precision="bfloat16")) == pytest.approx(score(loaded(kind)), rel=0.1)


@pytest.mark.parametrize(
    "kind, call, message",
    [
        ("pretrained", lambda model: model.classify("a"), "no trained head to classify"),
        ("pretrained", lambda model: model.fill_mask(["[MASK]", "a"]), r"Item 1 has no \[MASK"),
        ("pretrained", lambda model: model.fill_mask("[MASK]", 0), "top_k"),
        ("pretrained", lambda model: model.embed("a", "max"), "mean or cls"),
        ("topics", lambda model: model.classify(("a", "b")), "is a pair"),
        ("topics", lambda model: model.classify(["a", float("nan")]), "Item 1 must be a text"),
        ("topics", lambda model: model.classify({"text": "a"}), "not a dict"),
        ("pairs", lambda model: model.classify(["a", "b"]), "takes pairs"),
    ],
)
def test_calls_that_cannot_be_served(kind, call, message, loaded):
    with pytest.raises(UserError, match=message):
        call(loaded(kind))


def test_a_folder_with_only_tokenizer_json(loaded, tmp_path, toy):
    folder = shutil.copytree(toy("pairs"), tmp_path / "model")
    wordpiece = {
        "vocab": loaded("pairs").tokenizer.vocabulary.ids,
        "continuing_subword_prefix": "##",
    }
    (folder / "tokenizer.json").write_text(json.dumps({"model": wordpiece}))
    (folder / "vocab.txt").unlink()
    pair = ("The Straße", "harbours")
    assert bert_tf.load(folder).classify(pair) == loaded("pairs").classify(pair)


def test_a_run_without_its_best_model_is_an_error(run, tmp_path, toy):
    run("export", {"model": toy("pairs"), "format": "google", "output_dir": tmp_path})
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    with pytest.raises(UserError, match="has no weights"):
        bert_tf.load(tmp_path)


def without_weights(pattern):
    def damage(folder):
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        kept = {name: array for name, array in weights.items() if pattern not in name}
        safetensors.numpy.save_file(kept, folder / "model.safetensors")

    return damage


def cut_short(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-9])


def with_config(**changes):
    def damage(folder):
        content = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**content, **changes}))

    return damage


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda folder: [(folder / name).unlink() for name in USUAL_VOCAB_FILES], "no vocab.txt"),
        (lambda folder: (folder / "config.json").unlink(), "no config"),
        (lambda folder: (folder / "tokenizer_config.json").unlink(), "is missing"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "m.bin"), "Pickle"),
        (cut_short("vocab.txt"), "but the model has 415"),
        (cut_short("model.safetensors"), "damaged"),
        (without_weights("classifier"), "lacks that head"),
        (without_weights("pooler"), "lacks bert/pooler"),
        (without_weights("layer.1.output"), "lacks bert/encoder/layer_1"),
        (with_config(num_hidden_layers=1), "more layers"),
        (with_config(id2label={0: "a", 1: "b", 2: "c"}), "names 3 labels"),
    ],
)
def test_an_incomplete_folder_is_an_error(damage, message, tmp_path, toy):
    damage(shutil.copytree(toy("pairs"), tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        bert_tf.load(tmp_path / "model")
