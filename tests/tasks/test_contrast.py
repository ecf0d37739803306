"""Training embeddings, and few-shot classification."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import bert_tf
from bert_tf import UserError
from bert_tf.formats.sources import Rows
from bert_tf.objectives.contrastive import NEGATIVE, POSITIVE, cosent_loss, ranking_loss
from bert_tf.tasks.embed.training import EmbedOptions, EmbedTraining
from tests.support import ORACLE, TRANSFORMERS, read_checkpoint, read_metrics
from tests.toy_models import write_one_layer_model

WORDS = [w for w in (ORACLE / "vocab.txt").read_text().split() if w.isalpha() and len(w) > 3][:48]
PAIRS = [{"query": a, "positive": f"{b} {c}"} for a, b, c in np.reshape(WORDS, (-1, 3)).tolist()]
LABELLED = [
    {"text": f"{word} {WORDS[n % 3]}", "label": "abc"[n % 3]} for n, word in enumerate(WORDS)
]
DATA = {
    "pairs": PAIRS,
    "scored": [{**row, "score": n / 2} for n, row in enumerate(PAIRS)],
    "labelled": LABELLED,
}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_one_layer_model(tmp_path_factory.mktemp("start") / "bert")


def first_batch(rows, toy, tmp_path, **options):
    options = {"init_checkpoint": toy("pretrained"), "output_dir": tmp_path, **options}
    options |= {"train_file": Rows("data", rows), "dev_fraction": 0, "shuffle": False}
    checked = EmbedOptions.from_arguments({"train_batch_size": len(rows), **options})
    run = EmbedTraining().prepare(checked.with_actions(), tmp_path)
    return next(run.batches.repeat(checked.train_batch_size, 0, None))


def test_the_losses_are_those_of_their_papers():
    vectors = np.random.default_rng(0).standard_normal((8, 5)).astype("f4")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    targets = np.zeros((8, 8), "f4")
    targets[:4, 4:] = np.where(np.eye(4), POSITIVE, NEGATIVE)
    logits = 20 * units[:4] @ units[4:].T
    expected = -special.log_softmax(logits, axis=1).diagonal().mean()
    assert float(ranking_loss(units, tf.constant(targets), 20)) == pytest.approx(expected, rel=1e-5)

    scores, cosines = np.float32([3, 1, 1, 2]), logits.diagonal()
    terms = [cosines[low] - cosines[high] for low, high in np.argwhere(scores[:, None] < scores)]
    found = cosent_loss(units, np.tile(scores, 2), 20)
    assert float(found) == pytest.approx(special.logsumexp([0, *terms]), rel=1e-5)


def test_no_duplicate_or_known_positive_is_a_negative(toy, tmp_path):
    pairs = [("a", "x"), ("a", "y"), ("b", " X"), ("c", "a")]
    batch = first_batch([{"query": q, "positive": p} for q, p in pairs], toy, tmp_path)
    expected = [[1, 0, 0, 0], [0, 1, 0, 0], [0, -1, 1, -1], [-1, -1, -1, 1]]
    assert batch["targets"][:4, 4:].tolist() == expected and not batch["targets"][4:].any()


def test_inference_labels_make_triplets(toy, tmp_path):
    rows = [
        {"premise": premise, "hypothesis": WORDS[n], "label": label}
        for premise in WORDS[10:12]
        for n, label in enumerate(["neutral", "contradiction", "entailment"])
    ]
    batch = first_batch(rows, toy, tmp_path, train_batch_size=2)
    tokens = bert_tf.Vocabulary.from_file(ORACLE / "vocab.txt").tokens
    assert [tokens[n] for n in batch["input_ids"][:, 1]] == [WORDS[n] for n in (10, 11, 2, 2, 1, 1)]


def train_on(kind, start, folder, **options):
    options |= {"num_train_steps": 60, "train_batch_size": 7, "learning_rate": 3e-3}
    options |= {"precision": "float32", "log_steps": 1, "query_prompt": "the "}
    return bert_tf.train("embed", DATA[kind], init_checkpoint=start, output_dir=folder, **options)


@pytest.fixture(scope="module")
def trained(bert, tmp_path_factory):
    """The model and the folder of a run on each kind of data, which keeps its second step."""

    @functools.cache
    def train(kind):
        folder = tmp_path_factory.mktemp(kind)
        saving = {"save_checkpoints_steps": 2, "keep_checkpoint_max": 0}
        return train_on(kind, bert, folder, dev=DATA[kind], **saving), folder

    return train


@pytest.mark.parametrize("kind", DATA)
def test_each_kind_of_data_teaches_the_model(kind, trained):
    model, folder = trained(kind)
    metric = "eval_spearman" if kind == "scored" else "eval_ndcg_at_10"
    assert model.scores[metric] > max(0.9, model.scores[f"initial_{metric}"])
    assert model.evaluate(DATA[kind])[metric] == pytest.approx(model.scores[metric])
    modules = json.loads((folder / "model/modules.json").read_text())
    assert [each["path"] for each in modules] == ["", "1_Pooling", "2_Normalize"]
    np.testing.assert_array_equal(model.embed("sea", prompt_name="query"), model.embed("the sea"))


@pytest.mark.parametrize(
    "kind, split",
    [
        ("pairs", {"num_cpu_replicas": 2, "gradient_accumulation_steps": 2}),
        ("scored", {"gradient_accumulation_steps": 3}),
        ("labelled", {"num_cpu_replicas": 2, "compile": "whole_step"}),
    ],
)
def test_the_update_does_not_depend_on_how_a_batch_is_split(kind, split, bert, trained, tmp_path):
    train_on(kind, bert, tmp_path, dev_fraction=0, stop_at_step=2, **split)
    folders = trained(kind)[1], tmp_path
    whole, parts = ([x for x in read_metrics(each) if "gradient_norm" in x] for each in folders)
    for name in ("loss", "gradient_norm"):
        assert [line[name] for line in parts] == pytest.approx(
            [line[name] for line in whole[:2]], rel=1e-4
        )
    whole, parts = (read_checkpoint(each / "model.ckpt-2") for each in folders)
    for name in whole:
        np.testing.assert_allclose(parts[name], whole[name], atol=1e-5, err_msg=name)


def test_dense_layers_are_trained_and_kept(tmp_path):
    start, rows = TRANSFORMERS / "DenseEmbedder", [{"query": "tea", "positive": "cold"}]
    rows.append({"query": "Die Straße", "positive": "ist gesperrt"})
    bert_tf.train(
        "embed", rows, init_checkpoint=start, output_dir=tmp_path, num_train_steps=2, dev_fraction=0
    )
    before, after, checkpoint = map(bert_tf.load, (start, tmp_path, tmp_path / "model.ckpt-2"))
    np.testing.assert_array_equal(after.embed("tea"), checkpoint.embed("tea"))
    change = np.abs(after.encoder.dense_0.kernel.numpy() - before.encoder.dense_0.kernel.numpy())
    assert 0 < change.max() < 0.01 and after.max_seq_length == 24


def test_texts_that_share_a_label_are_not_negatives(toy, tmp_path):
    labels = {WORDS[0]: ["a", "b"], WORDS[1]: ["b", "a"], WORDS[2]: ["b"], WORDS[3]: ["c"]}
    rows = [{"text": text, "labels": each} for text, each in labels.items()]
    batch = first_batch(rows, toy, tmp_path, train_batch_size=6)
    is_other = batch["input_ids"][:, 1] == (ORACLE / "vocab.txt").read_text().split().index(
        WORDS[3]
    )
    assert is_other.any()
    np.testing.assert_array_equal(batch["targets"] == NEGATIVE, is_other[:, None] != is_other)


def test_judged_queries_are_scored_against_the_whole_corpus(bert, run, tmp_path):
    (tmp_path / "corpus.txt").write_text("".join(f"{word}\n" for word in WORDS))
    (tmp_path / "queries.txt").write_text("".join(f"{word} sea\n" for word in WORDS[:8]))
    (tmp_path / "qrels.tsv").write_text("".join(f"{n}\t{n + 9}\t1\n" for n in range(1, 9)))
    texts = {"corpus": tmp_path / "corpus.txt", "queries": tmp_path / "queries.txt"}
    texts["line_ids"] = True
    qrels, options = tmp_path / "qrels.tsv", {"output_dir": tmp_path / "run", "num_train_steps": 2}
    model = bert_tf.train("embed", qrels, dev=qrels, init_checkpoint=bert, **texts, **options)
    flags = {"model": tmp_path / "run", "qrels": qrels, "vectors_file": tmp_path / "vectors.npy"}
    assert f"ndcg_at_10 = {model.scores['eval_ndcg_at_10']:.4f}" in run(
        "search", {**flags, **texts}
    )


@pytest.mark.parametrize(
    "rows, options, message",
    [
        (PAIRS, {"train_batch_size": 1}, "no other example"),
        ([PAIRS[0]] * 3, {}, "serve a query as a negative"),
        ([{**row, "label": "same"} for row in LABELLED], {}, "same label"),
        ([{**row, "score": 1} for row in PAIRS], {}, "same score"),
        ([{**row, "label": "yes"} for row in PAIRS], {}, "positive_label"),
        ([{**row, "label": "yes"} for row in PAIRS], {"positive_label": "1"}, "no label '1'"),
        ([{"premise": "a", "hypothesis": "b", "label": n} for n in range(3)], {}, "positive_label"),
        ([*PAIRS, {"query": "a", "positive": " "}], {}, "row 16: .*positive.* is empty"),
        ([{"text": word} for word in WORDS], {}, "cannot tell which column holds the label"),
    ],
)
def test_data_that_cannot_teach_is_refused(rows, options, message, toy, tmp_path):
    with pytest.raises(UserError, match=message):
        first_batch(rows, toy, tmp_path, **options)


@pytest.mark.parametrize("start, classes", [("pretrained", "abc"), ("DistilBertModel", "ab")])
def test_few_shot_makes_a_classifier_like_any_other(start, classes, bert, tmp_path):
    rows = [row for row in LABELLED if row["label"] in classes]
    start = bert if start == "pretrained" else TRANSFORMERS / start
    options = {"output_dir": tmp_path / "run", "num_train_steps": 40, "learning_rate": 3e-3}
    options |= {"calibrate": False}  # A checkpoint never is, and is compared below.
    model = bert_tf.train("classify", rows, init_checkpoint=start, few_shot=True, **options)
    assert model.config.num_hidden_layers == bert_tf.load(start).config.num_hidden_layers + 1
    assert not model.scores and model.evaluate(rows)["eval_accuracy"] > 0.9
    assert bert_tf.load(tmp_path / "run/model.ckpt-40").classify("sea") == model.classify("sea")
    if classes == "abc":
        assert model.export(tmp_path / "onnx", "onnx").largest_difference < 1e-4
    else:  # Another family's layout must take the added layer too.
        model.export(tmp_path / "copy", "huggingface")
        assert bert_tf.load(tmp_path / "copy").classify("sea") == model.classify("sea")


def test_few_shot_refuses_pairs(toy):
    rows = [{"text": "a", "text_pair": "b", "label": label} for label in "xyxy"]
    with pytest.raises(UserError, match="single texts"):
        bert_tf.train("classify", rows, init_checkpoint=toy("pretrained"), few_shot=True)


def test_the_added_block_puts_the_mean_into_cls(bert):
    options = {"few_shot": True, "num_train_steps": 1, "learning_rate": 0}
    model = bert_tf.train("classify", LABELLED, init_checkpoint=bert, **options)
    mean = bert_tf.load(bert).embed("the cold sea", pooling="mean")
    assert np.corrcoef(model.embed("the cold sea", pooling="cls"), mean)[0, 1] > 0.999
