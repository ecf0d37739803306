"""The six later families against tiny models that transformers wrote."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import UserError
from bert_tf.batching import packing
from bert_tf.batching.windows import make_windows
from bert_tf.checkpoints import names
from bert_tf.runtime.sessions import ExportSession
from tests.support import TRANSFORMERS

FAMILIES = ("Albert", "Electra", "MPNet", "ModernBert", "DebertaV2", "XLNet")
# Our name for each of transformers' outputs. None is the only output.
HEADS = {
    "ForMaskedLM": {"logits": "masked_lm_logits"},
    "ForSequenceClassification": {"logits": None},
    "ForTokenClassification": {"logits": None},
    "ForQuestionAnswering": {"start_logits": "start_logits", "end_logits": "end_logits"},
    "Model": {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"},
}
INPUTS = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
MASKED = [3, 11]
TEXTS = [
    "The tea",
    "Die Straße nach München ist gesperrt. " * 2,
    "who is to blame, and who is cold?",
]

every_family = pytest.mark.parametrize("family", FAMILIES)


def expected(name, kind):
    stored = safetensors.numpy.load_file(TRANSFORMERS / name / "expected.safetensors")
    return {key.partition("/")[2]: stored[key] for key in stored if key.startswith(kind)}


def read_folder(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    return weights, json.loads((folder / "config.json").read_text())


def padded(model, examples):
    sequences = make_windows(examples, model.tokenizer, 96, "truncate")[0].finish()
    return sequences.take(np.arange(len(examples)))


@pytest.mark.parametrize("head", HEADS)
@every_family
def test_outputs_gradients_and_the_way_back_are_those_of_transformers(family, head, tmp_path):
    import tensorflow as tf

    name = family + head
    model = bert_tf.load(TRANSFORMERS / name)
    inputs = {INPUTS[key]: ids.astype(np.int32) for key, ids in expected(name, "inputs").items()}
    inputs["masked_lm_positions"] = np.array([MASKED])
    if name == "XLNetForMaskedLM":
        inputs["is_query"] = np.isin(np.arange(inputs["input_ids"].size), MASKED)[None].astype(int)
    variables, wanted = model.keras_model.named_variables(), expected(name, "outputs")
    with tf.GradientTape() as tape:
        found = model.keras_model(inputs)
        outputs = {key: found[HEADS[head][key]] if HEADS[head][key] else found for key in wanted}
        loss = sum(tf.reduce_mean(tf.sin(output)) for output in outputs.values())
    for key, theirs in wanted.items():
        np.testing.assert_allclose(np.squeeze(outputs[key]), np.squeeze(theirs), atol=1e-5)

    gradients = tape.gradient(loss, variables).items()
    gradients = {key: tf.convert_to_tensor(g).numpy() for key, g in gradients if g is not None}
    stored, config = read_folder(TRANSFORMERS / name)
    heads = [model._model.task.head]
    ours = names.to_hugging_face(gradients, model.config, heads, config)
    theirs = names.with_full_names(expected(name, "gradients"), model.config.family)
    assert len(theirs) >= len(stored) - 4
    for key, gradient in theirs.items():
        np.testing.assert_allclose(ours[key], gradient, atol=1e-5, err_msg=key)

    saved, our_config = read_folder(model.save(tmp_path))
    np.testing.assert_equal(saved, names.with_full_names(stored, model.config.family))
    shared = {key for key in our_config.keys() & config.keys() if config[key] is not None}
    shared -= {"label2id", "pos_att_type", "bos_token_id", "eos_token_id"}
    assert {"architectures", "model_type", "pad_token_id", "vocab_size"} < shared
    assert {key: our_config[key] for key in shared} == {key: config[key] for key in shared}
    assert bert_tf.BertConfig.from_file(tmp_path / "config.json") == model.config


@every_family
def test_ids_are_those_of_transformers(family):
    folder = TRANSFORMERS / f"{family}Model"
    model = bert_tf.load(folder)
    for texts, theirs in json.loads((folder / "expected.json").read_text()):
        ours = padded(model, [tuple(texts)])
        assert ours["input_ids"].tolist() == [theirs["input_ids"]]
        segments = theirs.get("token_type_ids", [0] * len(theirs["input_ids"]))
        assert ours["segment_ids"].tolist() == [segments]


@pytest.mark.parametrize(
    "head",
    ["ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"],
)
@every_family
def test_the_engines_give_for_a_batch_what_keras_gives_for_each_text_alone(family, head):
    model = bert_tf.load(TRANSFORMERS / (family + head), engine="tensorflow")
    task = model._model.task
    given = [(text, TEXTS[1]) for text in TEXTS] if "Question" in head else TEXTS
    given = [f"{text} [MASK] is [MASK]" for text in TEXTS] if "Masked" in head else given
    sequences = task.encode([task.example_of(each, "text") for each in given]).sequences
    alone = [
        model._model.runner().run_padded(sequences.take(np.array([number])))["logits"]
        for number in range(len(sequences))
    ]
    for engine in ("tensorflow", "onnxruntime", "openvino"):
        other = bert_tf.load(TRANSFORMERS / (family + head), engine=engine, precision="float32")
        runner = (model if engine == "tensorflow" else other)._model.runner()
        for found, wanted in zip(runner.run(sequences), alone, strict=True):
            np.testing.assert_allclose(found["logits"][..., : wanted.shape[-1]], wanted, atol=1e-5)


@every_family
def test_a_packed_update_has_the_gradient_of_its_examples_alone(family):
    """The update's kernels are fused, and its blocks recomputed. An example alone runs plainly."""
    import tensorflow as tf

    from bert_tf.layers.base import INFERENCE, Mode

    stored = bert_tf.load(TRANSFORMERS / f"{family}ForSequenceClassification")
    rates = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout")
    model = bert_tf.BertClassifier(dataclasses.replace(stored.config, **dict.fromkeys(rates, 0)), 3)
    model.set_weights(stored.keras_model.get_weights())
    model.encoder.recompute_activations = True
    examples = [(text, "tea") for text in TEXTS]

    def gradients(batches, mode):
        with tf.GradientTape() as tape:
            logits = tf.concat([model(batch, mode=mode) for batch in batches], 0)
            loss = tf.reduce_sum(tf.sin(logits))
        found = tape.gradient(loss, model.trainable_variables)
        return [logits, *map(tf.convert_to_tensor, found)]

    packed = packing.pack_as(padded(stored, examples), 128, [[2, 1, 0]])
    update = tf.function(lambda: gradients([packed], Mode.for_update(tf.constant(1, tf.uint32))))
    alone = gradients([padded(stored, [example]) for example in examples], INFERENCE)
    for found, wanted in zip(update(), alone, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("family", ["XLNet", "ModernBert", "MPNet"])
def test_an_export_takes_padding_on_either_side(family, tmp_path):
    model = bert_tf.load(TRANSFORMERS / f"{family}ForSequenceClassification")
    model.export(tmp_path, "onnx")
    session, batch = ExportSession(tmp_path / "model.onnx"), padded(model, [(TEXTS[0],)])
    wanted = model.keras_model(batch)
    for sides in ((0, 5), (5, 0)):
        longer = {key: np.pad(batch[key], ((0, 0), sides)) for key in INPUTS.values()}
        longer["input_ids"][longer["input_mask"] == 0] = model.tokenizer.vocabulary.pad_id
        if sides[0] and model.config.pooling == "cls":  # Only its first token is out of place.
            found = model.encoder(longer)["sequence_output"][:, 5:]
            np.testing.assert_allclose(found, model.encoder(batch)["sequence_output"], atol=1e-5)
        else:
            np.testing.assert_allclose(model.keras_model(longer), wanted, atol=1e-5)
            np.testing.assert_allclose(session.run(longer, ["logits"])["logits"], wanted, atol=1e-5)


def test_a_global_layer_in_slices_gives_what_it_gives_whole(monkeypatch):
    from bert_tf.layers import attention

    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 700)
    encoder = bert_tf.load(TRANSFORMERS / "ModernBertModel").encoder
    found = encoder({"input_ids": expected("ModernBertModel", "inputs")["input_ids"]})
    wanted = expected("ModernBertModel", "outputs")["last_hidden_state"]
    np.testing.assert_allclose(found["sequence_output"], wanted, atol=1e-5)


def test_a_local_layers_scores_grow_with_the_length_and_not_its_square():
    import tensorflow as tf

    from bert_tf.layers.attention import _local_blocks

    for length in (1024, 4096):
        *_, mask = _local_blocks(tf.ones([1, length, length], tf.bool), tf.constant(length), 64)
        assert tf.size(mask) == 192 * length
        assert np.sum(mask) == 129 * length - 64 * 65


def edited_copy(name, folder, **changes):
    shutil.copytree(TRANSFORMERS / name, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize("version", ["4.40.0", "5.27.0"])
@pytest.mark.parametrize(
    "family, key, value",
    [
        ("Albert", "inner_group_num", 2),
        ("Albert", "num_hidden_groups", 5),
        ("Electra", "position_embedding_type", "relative_key"),
        ("Electra", "embedding_size", 0),
        ("MPNet", "relative_attention_num_buckets", 64),
        ("ModernBert", "mlp_bias", True),
        ("ModernBert", "layer_types", ["full_attention"]),
        ("ModernBert", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}),
        ("ModernBert", "classifier_pooling", "max"),
        ("DebertaV2", "conv_kernel_size", 3),
        ("DebertaV2", "share_att_key", False),
        ("DebertaV2", "pos_att_type", None),
        ("DebertaV2", "type_vocab_size", 2),
        ("XLNet", "attn_type", "uni"),
        ("XLNet", "clamp_len", 10),
    ],
)
def test_a_variant_that_we_lack_is_refused_by_its_key(family, key, value, version, tmp_path):
    changes = {key: value, "transformers_version": version}
    with pytest.raises(UserError, match=f"config.json.*{key}"):
        bert_tf.load(edited_copy(f"{family}Model", tmp_path / "model", **changes))


def test_where_two_copies_of_the_bias_differ_the_decoders_counts_and_both_are_kept(tmp_path):
    folder = edited_copy("AlbertForMaskedLM", tmp_path / "model")
    weights, _ = read_folder(folder)
    weights["predictions.decoder.bias"] = np.zeros_like(weights["predictions.bias"])
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    model = bert_tf.load(folder)
    assert not model.keras_model.masked_lm.bias.numpy().any()
    np.testing.assert_equal(read_folder(model.save(tmp_path / "copy"))[0], weights)


@pytest.mark.parametrize(
    "name, card, may_decline",
    [
        ("reader-squad2", "", True),
        ("reader", "---\nlanguage: en\ndatasets:\n- rajpurkar/squad_v2\n---\n", True),
        ("squad-2e-5", "", False),
        ("reader-squad", "---\ndatasets:\n- squad\n---\nIt is not for SQuAD2.", False),
    ],
)
def test_a_published_reader_may_decline_if_it_is_for_squad_2(name, card, may_decline, tmp_path):
    folder = edited_copy("XLNetForQuestionAnswering", tmp_path / name)
    (folder / "README.md").write_text(card)

    def declines(path, **options):
        model = bert_tf.load(path, null_score_diff_threshold=-100, **options)
        return model.answer("who is cold?", TEXTS[0]).text == ""

    assert declines(folder) == declines(bert_tf.load(folder).save(tmp_path / "copy")) == may_decline
    assert not declines(folder, version_2_with_negative=False)


def test_a_spare_projection_is_passed_over_and_kept(tmp_path, caplog):
    """The published ELECTRA-Base has one, although its embeddings are as wide as its layers."""
    folder = edited_copy("ElectraModel", tmp_path / "model", embedding_size=8)
    weights, _ = read_folder(folder)
    weights |= {n: np.tile(w, 2) for n, w in weights.items() if n.startswith("embeddings.")}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    model = bert_tf.load(folder)
    assert model.embed("tea").shape == (8,) and "embeddings/projection" in caplog.text
    assert len(read_folder(model.save(tmp_path / "copy"))[0]) == len(weights)


def test_the_cls_vector_is_that_of_cls_where_it_comes_last(tmp_path):
    model = bert_tf.load(TRANSFORMERS / "XLNetModel")
    wanted = [model.encoder(padded(model, [(text,)]))["sequence_output"][0, -1] for text in TEXTS]
    model.export(tmp_path, "onnx")
    for each in (model, bert_tf.load(tmp_path)):
        np.testing.assert_allclose(each.embed(TEXTS, pooling="cls"), wanted, atol=1e-5)
