"""The six later families in training: fine-tuned, distilled, exported, and made new."""

import json

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import BertConfig, UserError
from bert_tf.checkpoints.plan import ModelOptions, plan_model
from bert_tf.families.config import hugging_face_json
from bert_tf.families.registry import FAMILIES
from bert_tf.tasks import defaults
from tests.support import MODEL, ORACLE, TRANSFORMERS, assert_same_bits, read_records

CONTEXT = "Die Straße nach München ist gesperrt. The tea is cold."
ANSWER = {"text": ["The tea"], "answer_start": [38]}
DATA = {
    "classify": [{"text": f"The {word}", "label": word} for word in ("tea", "cold")] * 2,
    "tag": [{"tokens": ["The", "tea", "is", "cold"], "tags": ["O", "B-DRINK", "O", "O"]}] * 4,
    "relate": [
        {"text": "<e1>tea</e1> is <e2>cold</e2>", "label": "is"},
        {"text": "<e1>who</e1> and <e2>tea</e2>", "label": "and"},
    ]
    * 2,
    "answer": [
        {"id": str(number), "question": "who is cold?", "context": CONTEXT, "answers": ANSWER}
        for number in range(4)
    ],
    "embed": [{"anchor": f"The {word}", "positive": word} for word in ("tea", "cold", "who", "is")],
}
CLASSES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
}
SHORT_RUN = {"num_train_steps": 2, "train_batch_size": 4, "precision": "float32"}


def stored(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    return config["architectures"], {name: weight.shape for name, weight in weights.items()}


@pytest.mark.parametrize(
    "family, task",
    [
        ("Albert", "relate"),
        ("Electra", "embed"),
        ("MPNet", "classify"),
        ("ModernBert", "tag"),
        ("DebertaV2", "tag"),
        ("XLNet", "answer"),
    ],
)
def test_a_fine_tuned_model_stays_in_its_family_and_exports(family, task, tmp_path):
    options = {"init_checkpoint": TRANSFORMERS / f"{family}ForMaskedLM"}
    options |= {} if task == "answer" else {"dev_fraction": 0}
    model = bert_tf.train(task, DATA[task], output_dir=tmp_path / "run", **options, **SHORT_RUN)
    if task in CLASSES:
        ours, theirs = (
            stored(tmp_path / "run/model"),
            stored(TRANSFORMERS / (family + CLASSES[task])),
        )
        assert (ours[0], ours[1].keys()) == (theirs[0], theirs[1].keys())
    assert bert_tf.load(next((tmp_path / "run").glob("*.index"))).config == model.config
    assert model.export(tmp_path / "onnx", "onnx").largest_difference < 1e-4
    assert model.export(tmp_path / "graph", inputs="ids").largest_difference < 1e-4


def test_with_cls_last_answers_and_tags_fall_on_their_tokens():
    from bert_tf.formats.squad import Question

    reader = bert_tf.load(TRANSFORMERS / "XLNetForQuestionAnswering")._model.task
    questions = [Question("0", "who is cold?", CONTEXT, (), span) for span in ((38, 45), None)]
    batch = reader.encode(questions).sequences.take(np.arange(2))
    (first, last), (no_answer, _) = batch["targets"].astype(int)
    assert list(map(reader.tokenizer.spell, batch["input_ids"][0, first : last + 1])) == [
        "The",
        "tea",
    ]
    assert batch["input_ids"][1, no_answer] == reader.tokenizer.vocabulary.cls_id

    tagger = bert_tf.load(TRANSFORMERS / "XLNetForTokenClassification")._model.task
    sequences = tagger.encode([tagger.example_of("The tea is", "text")]).sequences
    marked = sequences.token_ids[sequences.token_targets != -1]
    assert list(map(tagger.tokenizer.spell, marked)) == ["The", "tea", "is"]


def test_records_for_a_tokenizer_with_cls_last_have_it_last(tmp_path):
    start = TRANSFORMERS / "XLNetForMaskedLM"
    flags = {"vocab_file": start, "max_seq_length": 64, "dupe_factor": 1, "num_workers": 1}
    bert_tf.create_pretraining_data(ORACLE / "corpus.txt", tmp_path / "records", **flags)
    made = read_records(tmp_path / "records")
    for ids, length in zip(made["input_ids"], made["input_mask"].sum(1), strict=True):
        assert ids[length - 2 : length].tolist() == [4, 3] and not ids[length:].any()


@pytest.mark.parametrize(
    "family, layers, fields",
    [
        ("Albert", "2,3", {"num_hidden_layers": 2, "num_hidden_groups": 1}),
        ("ModernBert", "0,2,3", {"num_hidden_layers": 3, "local_layers": (1,)}),
    ],
)
def test_a_student_keeps_the_kinds_of_the_layers_that_it_takes(family, layers, fields, tmp_path):
    teacher = bert_tf.load(TRANSFORMERS / f"{family}ForSequenceClassification")
    options = {
        "unlabelled_file": [{"text": f"The tea is {n}"} for n in range(9)],
        "learning_rate": 1e-9,
    }
    student = bert_tf.distill(teacher, tmp_path, student_layers=layers, **options, **SHORT_RUN)
    assert {name: getattr(student.config, name) for name in fields} == fields
    assert bert_tf.load(tmp_path).config == student.config
    ours, theirs = (model.encoder.blocks[-1].intermediate.kernel for model in (student, teacher))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("family", ["ModernBert", "DebertaV2"])
def test_few_shot_folds_its_head_into_the_familys_own(family):
    start = TRANSFORMERS / f"{family}Model"
    model = bert_tf.train(
        "classify", DATA["classify"], init_checkpoint=start, few_shot=True, **SHORT_RUN
    )
    results = model.classify(["The tea", "The cold"])
    assert [each.label for each in results] == ["tea", "cold"]
    assert min(each.score for each in results) > 0.9


@pytest.mark.parametrize("model_type", FAMILIES)
def test_every_family_has_each_size(model_type, tmp_path):
    config = BertConfig.from_size("mini", 100, model_type)
    assert (config.num_hidden_layers, config.hidden_size, config.head_size) == (4, 256, 64)
    (tmp_path / "config.json").write_text(json.dumps(hugging_face_json(config)))
    assert BertConfig.from_file(tmp_path / "config.json") == config


@pytest.mark.parametrize(
    "model_type, kind", [("modernbert", "ModernBertForMaskedLM"), ("xlnet", "XLNetLMHeadModel")]
)
def test_a_new_model_learns_its_vocabulary_and_resumes_exactly(model_type, kind, run, tmp_path):
    flags = {"input_file": ORACLE / "corpus.txt", "bert_size": "tiny", "model_type": model_type}
    flags |= {"vocab_size": 300, "max_seq_length": 32, "dropout": 0.1, "num_workers": 1}
    flags |= {**SHORT_RUN, "do_eval": False}
    run("adapt", {**flags, "output_dir": tmp_path / "whole"})
    run("adapt", {**flags, "output_dir": tmp_path / "parts", "stop_at_step": 1})
    run("adapt", {**flags, "output_dir": tmp_path / "parts"})
    assert_same_bits(tmp_path / "whole/model.ckpt-2", tmp_path / "parts/model.ckpt-2")
    assert stored(tmp_path / "whole/model")[0] == [kind]
    model = bert_tf.load(tmp_path / "whole")
    assert model.tokenizer.is_wordpiece and len(model.fill_mask("the [MASK] is")) == 5


def test_a_model_type_that_cannot_apply_is_refused(refusal, tmp_path):
    flags = {"input_file": ORACLE / "records.tfrecord", "output_dir": tmp_path, "do_train": True}
    assert "one of bert, " in refusal("run_pretraining", {**flags, "model_type": "gpt2"})
    error = refusal("run_pretraining", {**flags, **MODEL, "model_type": "albert"})
    assert "--model_type=albert is for a new model, but this one is BERT" in error
    flags |= {"bert_size": "tiny", "vocab_file": MODEL["vocab_file"], "model_type": "deberta-v2"}
    assert "Leave it out" in refusal("run_pretraining", {**flags, "initialization": "neighbours"})
    with pytest.raises(UserError, match="BERT has no local_layers"):
        BertConfig(9, local_layers=(1,))


def test_the_fitted_length_uses_the_reach_of_local_attention_as_far_as_memory_allows():
    lengths = [3000] * 10
    tiny, base = (BertConfig.from_size(size, 9, "modernbert") for size in ("tiny", "base"))
    assert [defaults.fitting_length(lengths, each) for each in (tiny, base)] == [4096, 2048]
    assert defaults.fitting_length(lengths, BertConfig(9, max_position_embeddings=8192)) == 512


def test_long_texts_train_whole_and_in_parts(tmp_path):
    rows = [{"text": f"the {word} " * 300, "label": word} for word in ("sea", "bread")] * 8
    config = BertConfig(
        415, 8, 2, 2, 8, model_type="modernbert", max_position_embeddings=2048, local_layers=(1,)
    )
    (tmp_path / "config.json").write_text(json.dumps(hugging_face_json(config)))
    files = {"bert_config_file": tmp_path / "config.json", "vocab_file": MODEL["vocab_file"]}
    bert_tf.train(
        "classify", rows, output_dir=tmp_path / "run", dev_fraction=0, num_train_steps=1, **files
    )
    flags = (tmp_path / "run/run.flags").read_text().split()
    assert {"--max_seq_length=1024", "--gradient_accumulation_steps=4"} <= set(flags)


@pytest.mark.parametrize("family", ["Albert", "XLNet"])
def test_training_from_a_pretrained_model_or_its_copy_has_segments(family, tmp_path):
    published = bert_tf.load(TRANSFORMERS / f"{family}ForMaskedLM")
    assert published.tokenizer.vocabulary.template.second_segment_id == 0
    for start in (TRANSFORMERS / f"{family}ForMaskedLM", published.save(tmp_path / "copy")):
        plan = plan_model(ModelOptions(init_checkpoint=start), tmp_path / "run")
        assert plan.tokenizer.vocabulary.template.second_segment_id == 1
