"""DistilBERT, RoBERTa and XLM-R against tiny models that transformers wrote."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import UserError
from bert_tf.batching.windows import make_windows
from bert_tf.formats.squad import Question
from tests.support import ORACLE, TRANSFORMERS, read_records

FAMILIES = ("DistilBert", "Roberta", "XLMRoberta")
# Our name for each of transformers' outputs. None is the only output.
HEADS = {
    "ForMaskedLM": {"logits": "masked_lm_logits"},
    "ForSequenceClassification": {"logits": None},
    "ForTokenClassification": {"logits": None},
    "ForQuestionAnswering": {"start_logits": "start_logits", "end_logits": "end_logits"},
    "Model": {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"},
}
CONTEXT = "Die Straße nach München ist gesperrt. The tea is cold."
DATA = {
    "classify": [{"text": "The tea", "text_pair": "is cold", "label": n % 2} for n in range(4)],
    "tag": [{"tokens": ["The", "tea", "is", "cold"], "tags": ["O", "B-DRINK", "O", "O"]}] * 4,
    "answer": [
        {
            "id": str(number),
            "question": "who is cold?",
            "context": CONTEXT,
            "answers": {"text": ["The tea"], "answer_start": [38]},
        }
        for number in range(4)
    ],
}


def read_folder(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    return weights, json.loads((folder / "config.json").read_text())


def as_sequence(model, texts):
    return (
        make_windows([tuple(texts)], model.tokenizer, 64, "truncate")[0].finish().take(np.arange(1))
    )


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_ids_outputs_and_the_way_back_are_those_of_transformers(family, head, tmp_path):
    folder = TRANSFORMERS / (family + head)
    model, expected = bert_tf.load(folder), json.loads((folder / "expected.json").read_text())
    for text, ids in expected["ids"].items():
        assert as_sequence(model, [text])["input_ids"].tolist() == [ids]
    batch = as_sequence(model, expected["pair"]["texts"])
    assert batch["input_ids"].tolist() == [expected["pair"]["ids"]]
    positions = np.arange(batch["input_ids"].shape[1])[None]
    found = model.keras_model({**batch, "masked_lm_positions": positions})
    for name, theirs in expected["outputs"].items():
        ours, theirs = (
            np.squeeze(found[HEADS[head][name]] if HEADS[head][name] else found),
            np.squeeze(theirs),
        )
        np.testing.assert_allclose(ours[..., : theirs.shape[-1]], theirs, atol=1e-5)

    (theirs, their_config), (ours, our_config) = (
        read_folder(folder),
        read_folder(model.save(tmp_path)),
    )
    if head == "Model":  # transformers reads a bare encoder with or without its prefix.
        ours = {name.partition(".")[2]: weight for name, weight in ours.items()}
    np.testing.assert_equal(ours, theirs)
    shared = our_config.keys() & their_config.keys() - {"classifier_dropout", "label2id"}
    assert {"architectures", "model_type", "pad_token_id", "vocab_size"} < shared
    assert {key: our_config[key] for key in shared} == {key: their_config[key] for key in shared}


@pytest.mark.parametrize(
    "family, task, head",
    [
        ("DistilBert", "classify", "ForSequenceClassification"),
        ("XLMRoberta", "tag", "ForTokenClassification"),
        ("Roberta", "answer", "ForQuestionAnswering"),
    ],
)
def test_a_fine_tuned_model_stays_in_its_family(family, task, head, tmp_path):
    options = {"max_query_length": 16} if task == "answer" else {"dev_fraction": 0}
    model = bert_tf.train(
        task,
        DATA[task],
        init_checkpoint=TRANSFORMERS / f"{family}ForMaskedLM",
        output_dir=tmp_path / "run",
        num_train_steps=2,
        train_batch_size=2,
        **options,
    )
    (ours, config), (theirs, _) = map(
        read_folder, (tmp_path / "run/model", TRANSFORMERS / (family + head))
    )
    assert config["architectures"] == [family + head] and ours.keys() == theirs.keys()
    checkpoint = bert_tf.load(next((tmp_path / "run").glob("*.index")))
    assert checkpoint.config == model.config
    if task == "answer":
        question = Question(
            id="0", text="who is cold?", context=CONTEXT, answers=("The tea",), span=(38, 45)
        )
        sequences = model._model.task.with_settings(max_seq_length=64).encode([question]).sequences
        first, last = sequences.targets[0].astype(int)
        assert (
            "".join(map(model.tokenizer.spell, sequences.token_ids[first : last + 1])) == "Thetea"
        )
    if task == "tag":  # Running text is cut as its words are.
        assert model.tag("The tea is cold") == model.tag([["The", "tea", "is", "cold"]])[0]
    assert model.export(tmp_path / "onnx", "onnx").largest_difference < 1e-4
    assert (tmp_path / "onnx/tokenizer.json").exists()


def test_roberta_goes_on_pretraining_in_its_own_ids(run, refusal, tmp_path):
    start, records = TRANSFORMERS / "RobertaForMaskedLM", tmp_path / "records"
    flags = {"input_file": ORACLE / "corpus.txt", "output_file": records, "vocab_file": start}
    flags |= {"max_seq_length": 64, "dupe_factor": 1, "do_whole_word_mask": True, "num_workers": 1}
    assert "--sentence_pairs" in refusal(
        "create_pretraining_data", {**flags, "sentence_pairs": True}
    )
    assert "--do_lower_case" in refusal("create_pretraining_data", {**flags, "do_lower_case": True})
    run("create_pretraining_data", flags)
    made = read_records(records)
    last = made["input_ids"][np.arange(len(made["input_ids"])), made["input_mask"].sum(1) - 1]
    assert set(made["input_ids"][:, 0]) == {0} and set(last) == {2}
    assert not made["segment_ids"].any() and (made["input_ids"] == 4).any()

    flags = {"input_file": records, "init_checkpoint": start, "output_dir": tmp_path / "run"}
    flags |= {"do_train": True, "num_train_steps": 2, "num_warmup_steps": 1, "train_batch_size": 4}
    assert "no next-sentence task" in refusal("run_pretraining", {**flags, "nsp_weight": 1})
    run("run_pretraining", flags)
    assert read_folder(tmp_path / "run/model")[0].keys() == read_folder(start)[0].keys()
    model = bert_tf.load(tmp_path / "run")
    ours, own = model.fill_mask(["The [MASK] is cold", "The <mask> is cold"], top_k=400)
    assert ours == own and "tea" in [filling.token for filling in ours]


def test_an_export_that_cannot_carry_the_model_names_one_that_can(tmp_path):
    model = bert_tf.load(TRANSFORMERS / "XLMRobertaForSequenceClassification")
    with pytest.raises(UserError, match="huggingface"):
        model.export(tmp_path / "google", "google")
    with pytest.raises(UserError, match='inputs="ids"'):
        model.export(tmp_path / "graph")
    assert model.export(tmp_path / "graph", inputs="ids").largest_difference < 1e-4
    assert not (tmp_path / "google").exists()


def test_another_family_is_refused_with_the_list(tmp_path):
    folder = shutil.copytree(TRANSFORMERS / "RobertaModel", tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"model_type": "longformer", "vocab_size": 9}))
    with pytest.raises(UserError, match="longformer.*bert, distilbert, roberta, xlm-roberta"):
        bert_tf.load(folder)
