import random

import numpy as np
import tensorflow as tf

from bert_tf import BertConfig
from bert_tf.batching.packing import Shapes, fill_rows, pack
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.next_sentence import NextSentence
from bert_tf.objectives.objective import Objectives
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.training.steps import Step, TrainStep
from tests.support import ORACLE, read_records


def test_rows_hold_every_example_once_and_waste_little():
    rng = random.Random(0)
    for _ in range(200):
        lengths = [rng.randint(1, 64) for _ in range(rng.randint(1, 40))]
        rows = fill_rows(lengths, 64)
        assert sorted(sum(rows, [])) == list(range(len(lengths)))
        filled = sorted(sum(lengths[example] for example in row) for row in rows)
        assert filled[-1] <= 64 and (len(rows) == 1 or filled[0] + filled[1] > 64)


def test_trimmed_rows_hold_the_same_tokens_in_less_padding():
    rng, padding = np.random.default_rng(0), {False: 0, True: 0}
    for _ in range(100):
        real = np.arange(128) < rng.integers(3, rng.integers(4, 129), (rng.integers(1, 33), 1))
        ids = real * rng.integers(1, 99, real.shape)
        examples = {"input_ids": ids, "input_mask": real, "segment_ids": 0 * ids}
        for trimmed in padding:
            batch = pack(examples, Shapes(few=True, trimmed=trimmed))
            example_index, places = np.nonzero(real)
            slots = batch["cls_positions"][example_index] + places
            np.testing.assert_array_equal(batch["input_ids"].ravel()[slots], ids[real])
            np.testing.assert_array_equal(batch["position_ids"].ravel()[slots], places)
            padding[trimmed] += batch["input_ids"].size - real.sum()
    assert padding[True] < 0.7 * padding[False]


def test_a_packed_batch_has_the_padded_batchs_loss_and_gradients():
    records = read_records(ORACLE / "records.tfrecord")
    chosen = np.argsort(records["input_mask"].sum(1))[[0, 1, 2, 3, 4, 5, 6, 7, -1]]
    padded = {name: rows[chosen] for name, rows in records.items()}
    config = BertConfig.from_file(ORACLE / "bert_config.json")
    task = PretrainTask(config, None)
    model = task.build_model("float32")
    objectives = Objectives(task, [MaskedLM(), NextSentence()])
    packed = objectives.pack(padded, Shapes(few=True, trimmed=True))
    assert len(packed["input_ids"]) < len(chosen) - 2
    updater = TrainStep(objectives, model, tf.distribute.get_strategy())
    gradients, metrics = updater.gradients(
        Step([packed], np.array([1], np.uint32), learning_rate=0)
    )

    entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
    weights = padded["masked_lm_weights"].ravel().astype(np.float32)
    with tf.GradientTape() as tape:
        logits = model(padded)
        words = entropy(padded["masked_lm_ids"].ravel(), logits["masked_lm_logits"])
        pairs = entropy(padded["next_sentence_labels"].ravel(), logits["next_sentence_logits"])
        loss = tf.reduce_sum(words * weights) / (weights.sum() + 1e-5) + tf.reduce_mean(pairs)
    assert abs(metrics["loss"] - float(loss)) < 1e-5
    expected = tape.gradient(loss, {n: v.value for n, v in model.named_variables().items()})
    for name, gradient in expected.items():
        np.testing.assert_allclose(gradients[name], tf.convert_to_tensor(gradient), atol=1e-5)
