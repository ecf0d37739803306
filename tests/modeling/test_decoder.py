"""What a target's token may see, and that packing and the cache change nothing."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from bert_tf import BertConfig, BertSeq2Seq
from bert_tf.batching.packing import FixedShape, Shapes
from bert_tf.checkpoints.generation_config import GenerationConfig
from bert_tf.layers.base import seeded_initializers
from bert_tf.layers.beam_search import search
from bert_tf.layers.kernels import smoothed_cross_entropy
from bert_tf.tasks.generate import encoding

CONFIG = BertConfig(
    30, 16, 2, 2, 24, "gelu_tanh", 0.0, 0.0, 64, initializer_range=0.3, decoder_layers=2
)
SHAPES = [Shapes(), Shapes(few=True), Shapes(fixed=FixedShape(6, 40, 128, 40))]


@pytest.fixture(scope="module")
def model():
    with seeded_initializers(0):
        return BertSeq2Seq(CONFIG)


def padded(seed, count=12):
    rng = np.random.default_rng(seed)
    source, target = (np.arange(14) < rng.integers(3, 15, (count, 1)) for _ in range(2))
    ids = rng.integers(5, 30, (3, count, 14), np.int32)
    return {
        "input_ids": ids[0] * source,
        "input_mask": np.int32(source),
        "segment_ids": np.zeros_like(ids[0]),
        "decoder_input_ids": ids[1] * target,
        "decoder_input_mask": np.int32(target),
        "labels": ids[2],
    }


def token_losses(model, batch, smoothing):
    batch = tf.nest.map_structure(tf.constant, batch)
    logits = model(batch, batch["label_positions"])
    return smoothed_cross_entropy(logits, batch["labels"], smoothing=smoothing, fuse=False)


def test_a_token_sees_no_later_one_and_no_other_example(model):
    examples = padded(0)
    example_index, places = np.nonzero(examples["decoder_input_mask"])

    def losses(examples):
        batch = encoding.pack_pairs(examples, Shapes(few=True))
        assert batch["decoder_input_mask"].max() > 2
        return token_losses(model, batch, 0.0).numpy()[: len(example_index)]

    for key, place, affected in (("decoder_input_ids", 2, places >= 2), ("input_ids", 1, True)):
        changed = {**examples, key: examples[key].copy()}
        changed[key][3, place] = 1
        np.testing.assert_array_equal(
            losses(changed) != losses(examples), (example_index == 3) & affected
        )


@pytest.mark.parametrize("seed, shapes", list(enumerate(SHAPES)))
def test_a_packed_batch_has_the_padded_loss_and_gradients(model, seed, shapes):
    examples, weights = padded(seed), [weight.value for weight in model.trainable_weights]
    batch = encoding.pack_pairs(examples, shapes)
    with tf.GradientTape(persistent=True) as tape:
        packed = tf.reduce_sum(token_losses(model, batch, 0.1) * batch["label_weights"])
        labels = tf.one_hot(examples["labels"], CONFIG.vocab_size)
        plain = keras.losses.categorical_crossentropy(labels, model(examples), True, 0.1)
        plain = tf.reduce_sum(plain * examples["decoder_input_mask"])
    assert float(packed) == pytest.approx(float(plain), rel=1e-5)
    for ours, theirs in zip(
        *(tape.gradient(each, weights) for each in (packed, plain)), strict=True
    ):
        if theirs is not None:
            np.testing.assert_allclose(*map(tf.convert_to_tensor, (ours, theirs)), 1e-3, 1e-4)


def test_both_sources_and_targets_fill_their_rows():
    batch = encoding.pack_pairs(padded(0, count=128), Shapes(few=True))
    assert min((batch[f"{half}input_mask"] != 0).mean() for half in ("", "decoder_")) > 0.8


def test_long_sources_come_in_few_shapes():
    rng, shapes = np.random.default_rng(0), set()
    for _ in range(300):
        source, target = (np.arange(512) < rng.gamma(12, n / 12, (16, 1)) for n in (200, 15))
        examples = dict.fromkeys(("input_ids", "input_mask", "segment_ids"), source)
        examples |= dict.fromkeys(("decoder_input_ids", "decoder_input_mask", "labels"), target)
        batch = encoding.pack_pairs(examples, Shapes(few=True))
        shapes.add(batch["input_ids"].shape + batch["decoder_input_ids"].shape)
    assert len(shapes) < 30


@pytest.mark.parametrize("num_beams", [1, 3])
def test_the_cache_gives_what_the_whole_decoder_does(model, num_beams):
    sources = {key: padded(1, count=6)[key] for key in ("input_ids", "input_mask")}
    found = search(model, sources, GenerationConfig(2, 29, 6, num_beams))
    for row, ids in enumerate(found["output_ids"].numpy()):
        ids = [2, *ids[ids >= 0], *([] if found["reached_max_length"][row] else [29])]
        inputs = {key: values[row : row + 1] for key, values in sources.items()}
        logits = model({**inputs, "decoder_input_ids": np.int32([ids[:-1]])})[0].numpy()
        chosen = special.log_softmax(logits, -1)[np.arange(len(logits)), ids[1:]]
        assert float(found["score"][row]) == pytest.approx(chosen.mean(), abs=1e-5)
        assert num_beams > 1 or logits.argmax(-1).tolist() == ids[1:]


def test_keras_saves_and_loads_it(tmp_path):
    config = dataclasses.replace(CONFIG, position_embeddings="sinusoidal")
    model, examples = BertSeq2Seq(config), padded(0, count=2)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(again(examples), model(examples))
