"""Training a model that generates, and using it."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import tokenizers

import bert_tf
from bert_tf import UserError
from bert_tf.cli.main import main
from bert_tf.families.positions import sinusoids
from bert_tf.tasks.generate.training import GenerateOptions, GenerateTraining
from bert_tf.tokenization import spacing
from tests.support import (
    INPUTS,
    MODEL,
    ORACLE,
    TRANSFORMERS,
    as_flags,
    assert_same_bits,
    read_checkpoint,
    read_metrics,
    read_results,
)
from tests.toy_models import write_one_layer_model

THINGS = {"tea": "Tee", "dog": "Hund", "train": "Zug", "day": "Tag"}
STATES = {"cold": "kalt", "nice": "schön", "old": "alt"}
PAIRS = [
    (f"Yes, the {thing} is {state}.", f"Ja, der {ding} ist {zustand}.")
    for thing, ding in THINGS.items()
    for state, zustand in STATES.items()
]
SPACED = (INPUTS / "faults/spacing.tsv").read_text("utf-8").splitlines()[1:]
PAIRS += [*(line.split("\t") for line in SPACED), ("count", "Quoi\u00a0? 1, 2  1,2")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
WORDS = [w for w in (ORACLE / "vocab.txt").read_text().split() if w.isalpha() and len(w) > 3]
ROWS = [
    {"source": " ".join(WORDS[n : 2 * n + 1]), "target": " ".join(WORDS[n : n + n % 5 + 1])}
    for n in range(12)
]


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    """The folder of a run from scratch, on two files."""
    folder = tmp_path_factory.mktemp("translator")
    for name, lines in (("a.en", SOURCES), ("a.de", TARGETS)):
        (folder / name).write_text("\n".join(lines), "utf-8")
    flags = dict.fromkeys(("train_file", "dev_file", "test_file"), folder / "a.en")
    flags |= dict.fromkeys(("train_target_file", "dev_target_file"), folder / "a.de")
    flags |= {"bert_size": "tiny", "decoder_layers": 1, "num_train_steps": 120, "dropout": 0}
    flags |= {"train_batch_size": 18, "eval_every_steps": 0, "output_dir": folder / "run"}
    assert main(["run_seq2seq", *as_flags(flags)]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def model(translator):
    return bert_tf.load(translator)


def test_it_learns_a_vocabulary_and_to_translate(translator):
    assert (translator / "predictions.txt").read_text("utf-8").splitlines() == TARGETS
    scores = read_results(translator / "eval_results.txt")
    assert [scores[f"eval_{name}"] for name in ("bleu", "chrf", "rouge_l")] == [100] * 3
    assert "case:mixed" in (translator / "eval_signatures.txt").read_text()
    assert "--vocab_file" not in (translator / "run.flags").read_text()
    weights = read_checkpoint(translator / "model.ckpt-120")
    for half in ("", "decoder/"):
        table = weights[f"{half}bert/embeddings/position_embeddings"]
        np.testing.assert_array_equal(table, sinusoids(512, 128))


def test_transformers_gets_a_decoder_that_keeps_the_spacing(model, translator):
    settings = json.loads((translator / "model/tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"  # It runs tokenizer.json.
    library = tokenizers.Tokenizer.from_file(str(translator / "model/tokenizer.json"))
    targets = spacing.for_targets(model.tokenizer)
    assert library.decode_batch(list(map(targets.encode, TARGETS))) == TARGETS


def planned(folder, **options):
    given = {"train_file": ORACLE / "vocab.txt", "output_dir": folder, **options}
    return GenerateTraining().plan_model(GenerateOptions.from_arguments(given), folder)


def test_a_run_goes_on_though_its_vocabulary_outgrew_the_config_file(model, translator, tmp_path):
    stated = json.loads((translator / "bert_config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stated | {"vocab_size": 30}))
    assert planned(translator, bert_config_file=tmp_path / "config.json").config == model.config


def test_the_sinusoids_are_those_of_the_paper():
    expected = [np.sin(3), np.cos(3), np.sin(3 / 100), np.cos(3 / 100)]
    np.testing.assert_allclose(2 * sinusoids(4, 4)[3], expected, rtol=1e-6)


def test_generate_and_its_limits(model, caplog):
    assert [each.text for each in model.generate([*SOURCES, " "])] == [*TARGETS, ""]
    assert not caplog.text
    short = model.generate(SOURCES[0], num_beams=1, max_length=3)
    assert short.text == "Ja, der" and short.reached_max_length and "cut off at 3" in caplog.text
    long = model.generate(["the tea " * 255, "the tea " * 256], num_beams=1, max_length=2)
    assert [each.truncated for each in long] == [False, True]  # It has 512 positions.
    with pytest.raises(UserError, match="num_beams"):
        model.generate("tea", num_beams=0)


def test_predict_and_evaluate(model, translator, run):
    sources = translator.parent / "a.en"
    said = run("predict", {"model": translator, "input_file": sources, "num_beams": 2})
    first = json.loads(next(line for line in said.splitlines() if line.startswith("{")))
    assert (first["source"], first["text"]) == PAIRS[0]
    assert model.evaluate(sources, target_file=sources.with_suffix(".de"))["eval_chrf"] == 100


def test_exports(model, tmp_path):
    model.export(tmp_path / "graph")
    serve = tf.saved_model.load(str(tmp_path / "graph")).signatures["serving_default"]
    assert [text.decode() for text in serve(text=tf.constant(SOURCES))["text"].numpy()] == TARGETS
    for kind in ("huggingface", "google"):
        assert model.export(tmp_path / kind, kind).largest_difference == 0
    with pytest.raises(UserError, match="saved_model"):
        model.export(tmp_path / "onnx", "onnx")


def test_the_folder_has_the_weights_that_transformers_expects(translator):
    ours, theirs = (
        safetensors.numpy.load_file(folder / "model.safetensors").keys()
        for folder in (translator / "model", TRANSFORMERS / "EncoderDecoderModel")
    )
    assert {n for n in ours if ".layer.1." not in n} == {n for n in theirs if ".layer.1." not in n}


def test_attention_goes_from_the_target_to_the_source(model, tmp_path):
    picture, page = bert_tf.plot_attention(model, SOURCES[0], output_dir=tmp_path)
    data = json.loads(page.read_text().split('id="data">')[1].split("</script>")[0])
    assert data["tokens"] == [*model.tokenizer.tokenize(TARGETS[0]), "[SEP]"]
    assert data["seen_tokens"] == ["[CLS]", *model.tokenizer.tokenize(SOURCES[0]), "[SEP]"]
    assert data["layers"] == 1 and picture.stat().st_size > 1000


def test_its_encoder_starts_another_task(model, translator):
    rows = [{"text": text, "label": str(n % 2)} for n, text in enumerate(SOURCES)]
    options = {"init_checkpoint": translator, "num_train_steps": 1, "dev_fraction": 0}
    classifier = bert_tf.train("classify", rows, **options)
    assert classifier.config == dataclasses.replace(model.config, decoder_layers=0)


def train(folder, start, **options):
    options = {"num_train_steps": 2, "train_batch_size": 7, "log_steps": 1, **options}
    options |= {"dev_fraction": 0, "precision": "float32", "warmup_proportion": 0}
    return bert_tf.train("generate", ROWS, init_checkpoint=start, output_dir=folder, **options)


def test_both_halves_start_from_a_bert(tmp_path):
    start = ORACLE / "trained"
    trained = train(tmp_path, start, learning_rate=0, **MODEL)
    assert trained.tokenizer.vocabulary.tokens[415] == spacing.JOIN
    again = planned(tmp_path, init_checkpoint=start, **MODEL)
    assert again.tokenizer.vocabulary.tokens == trained.tokenizer.vocabulary.tokens
    assert again.config == trained.config
    before = read_checkpoint(next(start.glob("*.index")).with_suffix(""))
    for name, weight in read_checkpoint(tmp_path / "model.ckpt-2").items():
        if not any(part in name for part in ("crossattention", "adam", "global_step")):
            original = before[name.removeprefix("decoder/")]
            np.testing.assert_array_equal(weight[: len(original)], original, name)
        elif name.endswith("crossattention/self/value/kernel"):
            np.testing.assert_array_equal(weight, np.eye(len(weight)))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_one_layer_model(tmp_path_factory.mktemp("start") / "bert")


@pytest.fixture(scope="module")
def unsplit(bert, tmp_path_factory):
    """The metrics of a run on one replica."""
    folder = tmp_path_factory.mktemp("whole")
    train(folder, bert)
    return read_metrics(folder)


@pytest.mark.parametrize(
    "split",
    [
        {"num_cpu_replicas": 2, "gradient_accumulation_steps": 2, "recompute_activations": True},
        {"num_cpu_replicas": 2, "compile": "whole_step"},
    ],
)
def test_the_update_does_not_depend_on_how_a_batch_is_split(split, bert, unsplit, tmp_path):
    train(tmp_path, bert, **split)
    whole, parts = unsplit, read_metrics(tmp_path)
    for name in ("loss", "gradient_norm"):
        assert [line[name] for line in parts] == pytest.approx([line[name] for line in whole], 1e-4)


def test_a_run_resumes_bit_for_bit(bert, tmp_path):
    options = {"dropout": 0.2, "num_train_steps": 4}
    train(tmp_path / "whole", bert, save_checkpoints_steps=2, **options)
    later = shutil.ignore_patterns("model", "model.ckpt-4.*", "metrics.jsonl")
    shutil.copytree(tmp_path / "whole", tmp_path / "paused", ignore=later)
    train(tmp_path / "paused", None, **options)
    assert [line["step"] for line in read_metrics(tmp_path / "paused")] == [3, 4]
    assert_same_bits(tmp_path / "whole/model.ckpt-4", tmp_path / "paused/model.ckpt-4")


@pytest.mark.parametrize(
    "start, options, message",
    [
        ("RobertaModel", {}, "Only a BERT"),
        ("BertModel", {"position_embeddings": "sinusoidal"}, "the trained model has learned"),
        ("EncoderDecoderModel", {"decoder_layers": 1}, "the trained model has 2"),
    ],
)
def test_starts_that_do_not_fit(start, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tmp_path, TRANSFORMERS / start, **options)
