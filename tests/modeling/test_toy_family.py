"""A family that the package has never heard of: pre-norm, with one layer for every depth."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
from scipy import special

import bert_tf
from bert_tf.families.family import Family, dense, norm, output_layer, within
from bert_tf.families.registry import FAMILIES
from tests.support import MODEL

TOY = Family(
    model_type="toy",
    title="Toy",
    class_prefix="Toy",
    has_segments=False,
    norm_placement="pre",
    shares_layers=True,
    has_pooler=False,
    objective="mlm",
    config_keys={"hidden_size": "width", "num_hidden_layers": "depth", "type_vocab_size": None},
    weight_prefix="toy",
    weight_names={
        "bert/embeddings/word_embeddings": "toy.words.weight",
        "bert/embeddings/position_embeddings": "toy.positions.weight",
        **norm("bert/embeddings/LayerNorm", "toy.first_norm"),
        **within(
            "bert/encoder/layer_{n}",
            "toy.layer",
            norm("attention/output/LayerNorm", "attention_norm"),
            dense("attention/self/query", "q"),
            dense("attention/self/key", "k"),
            dense("attention/self/value", "v"),
            dense("attention/output/dense", "o"),
            norm("output/LayerNorm", "mlp_norm"),
            dense("intermediate/dense", "up"),
            dense("output/dense", "down"),
        ),
        **norm("bert/encoder/LayerNorm", "toy.last_norm"),
    },
    classifier_names=dense("bert/pooler/dense", "head.hidden") | output_layer("", "head.out"),
)
DEPTH, WIDTH, HEADS = 3, 16, 2
ROWS = [
    {"text": f"{start} {word}", "label": word}
    for start in ("the", "and the", "it is the", "a")
    for word in ("sea", "bread")
]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, TOY.model_type, TOY)
        yield


@pytest.fixture(scope="module")
def trained(registered, tmp_path_factory):
    """The model, and the folder of its run."""
    folder = tmp_path_factory.mktemp("toy")
    config = {"model_type": "toy", "vocab_size": 415, "width": WIDTH, "depth": DEPTH}
    config |= {"num_attention_heads": HEADS, "intermediate_size": 24, "hidden_act": "relu"}
    (folder / "config.json").write_text(json.dumps({**config, "initializer_range": 0.1}))
    files = {"bert_config_file": folder / "config.json", "vocab_file": MODEL["vocab_file"]}
    options = {"num_train_steps": 80, "learning_rate": 1e-2, "precision": "float32"}
    options |= {"output_dir": folder / "run", "dev_fraction": 0, "train_batch_size": 8}
    return bert_tf.train("classify", ROWS, **files, **options), folder / "run"


def probabilities(model):
    results = model.classify([row["text"] for row in ROWS])
    return np.array([[result.probabilities[label] for label in model.labels] for result in results])


def by_the_book(weights, ids):
    """The family's classifier in NumPy, from the weights under their stored names."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normed(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"toy.{name}.weight"] + weights[f"toy.{name}.bias"]

    x = weights["toy.words.weight"][ids] + weights["toy.positions.weight"][: len(ids)]
    x = normed("first_norm", x)
    for _ in range(DEPTH):
        inputs = normed("layer.attention_norm", x)
        q, k, v = (linear(f"toy.layer.{n}", inputs).reshape(len(ids), HEADS, -1) for n in "qkv")
        scores = special.softmax(np.einsum("qhd,khd->hqk", q, k) / np.sqrt(WIDTH / HEADS), -1)
        x = x + linear("toy.layer.o", np.einsum("hqk,khd->qhd", scores, v).reshape(x.shape))
        wide = np.maximum(linear("toy.layer.up", normed("layer.mlp_norm", x)), 0)
        x = x + linear("toy.layer.down", wide)
    return linear("head.out", np.tanh(linear("head.hidden", normed("last_norm", x)[0])))


def test_it_learns(trained):
    results = trained[0].classify([row["text"] for row in ROWS])
    assert [result.label for result in results] == [row["label"] for row in ROWS]
    assert probabilities(trained[0]).max(axis=1).min() > 0.9


def test_it_is_saved_in_its_own_words_and_computes_what_they_say(trained):
    model, run = trained
    config = json.loads((run / "model/config.json").read_text())
    assert (config["depth"], config["architectures"]) == (DEPTH, ["ToyForSequenceClassification"])
    weights = safetensors.numpy.load_file(run / "model/model.safetensors")
    assert weights.keys() == {*TOY.weight_names.values(), *TOY.classifier_names.values()}
    ids = np.array([2, 50, 60, 70, 3])
    logits = model.keras_model({"input_ids": ids[None]})[0]
    np.testing.assert_allclose(logits, by_the_book(weights, ids), atol=1e-5)


def test_it_loads_from_either_format_and_on_any_engine(trained):
    run = trained[1]
    model, in_keras = bert_tf.load(run), bert_tf.load(run, engine="tensorflow")
    np.testing.assert_allclose(probabilities(model), probabilities(in_keras), atol=1e-5)
    for stored in (run / "model", run / "model.ckpt-80"):
        np.testing.assert_array_equal(probabilities(bert_tf.load(stored)), probabilities(model))


def test_it_exports_to_onnx_with_one_copy_of_its_layer(trained, tmp_path):
    import onnx

    model, _ = trained
    assert model.export(tmp_path, "onnx").largest_difference < 1e-4
    np.testing.assert_allclose(
        probabilities(bert_tf.load(tmp_path)), probabilities(model), atol=1e-5
    )
    shapes = [list(each.dims) for each in onnx.load(tmp_path / "model.onnx").graph.initializer]
    assert shapes.count([24, WIDTH]) == 1


def test_a_step_updates_the_shared_layer_once(trained):
    before, run = trained
    flipped = [{**row, "label": "sea" if row["label"] == "bread" else "bread"} for row in ROWS]
    options = {"num_train_steps": 1, "warmup_proportion": 0, "precision": "float32"}
    options |= {"learning_rate": 1e-3, "dev_fraction": 0, "train_batch_size": 8}
    after = bert_tf.train("classify", flipped, init_checkpoint=run / "model", **options)
    old, new = (model.keras_model.named_variables() for model in (before, after))
    name = "bert/encoder/layer_0/output/dense/bias"
    # Adam's first step moves a weight by just under the learning rate.
    assert 0.8e-3 < np.abs(new[name].numpy() - old[name].numpy()).max() <= 1.001e-3


def test_few_shot_is_refused(trained):
    with pytest.raises(bert_tf.UserError, match="post-norm layer of its own, which Toy has no"):
        bert_tf.train("classify", ROWS, init_checkpoint=trained[1] / "model", few_shot=True)


@pytest.mark.parametrize(
    "names",
    [{}, {"bert/encoder/LayerNorm/beta": "toy.last_norm.weight"}],
    ids=["no name", "another's name"],
)
def test_a_weight_without_a_name_of_its_own_is_an_error(names, monkeypatch):
    others = {k: v for k, v in TOY.weight_names.items() if k != "bert/encoder/LayerNorm/beta"}
    monkeypatch.setitem(FAMILIES, "toy", dataclasses.replace(TOY, weight_names=others | names))
    model = bert_tf.BertEncoder(bert_tf.BertConfig(9, 4, 2, 1, 4, model_type="toy"))
    with pytest.raises(ValueError, match="Toy needs a distinct name .*encoder/LayerNorm/beta"):
        model.named_variables()
