import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertConfig
from bert_tf.batching.packing import Shapes
from bert_tf.formats.labels import LabelSet
from bert_tf.objectives.objective import Objectives
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.training.optimizer import WEIGHT_DECAY, AdamWeightDecay
from bert_tf.training.steps import LossScale, Step, TrainStep
from tests.support import read_metrics
from tests.toy_models import one_random_layer

CONFIG = BertConfig(50, 16, 1, 2, 24, max_position_embeddings=64)
TASK = ClassifyTask(CONFIG, None).with_labels(LabelSet("regression", ()))
REGRESSION = Objectives(TASK, TASK.objectives)


def part(target):
    ids = np.random.default_rng(0).integers(0, 50, (2, 8))
    examples = {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": 0 * ids}
    return REGRESSION.pack({**examples, "targets": np.float32([target] * 2)}, Shapes(few=True))


def train_step(policy, replicas=1, kind=TrainStep, task=TASK):
    devices = ["CPU:0", "CPU:1"][:replicas]
    strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
    keras.utils.set_random_seed(0)
    with strategy.scope():
        return kind(REGRESSION, task.build_model(policy), strategy)


def test_the_optimizer_holds_each_of_the_models_own_variables_once():
    each = train_step("float32")
    held = [v for name, v in each.optimizer.variables.items() if "/adam_" not in name]
    assert sorted(map(id, held)) == sorted(id(weight.value) for weight in each.model.weights)


def test_matrices_decay_and_vectors_do_not_whatever_their_names():
    matrix, vector = tf.Variable(tf.ones([2, 2])), tf.Variable(tf.ones([2]))
    weights = {"LayerNorm/bias": matrix, "rms_norm/scale": vector}
    no_gradients = {name: tf.zeros_like(weight) for name, weight in weights.items()}
    AdamWeightDecay(weights, tf.distribute.get_strategy()).apply(no_gradients, *tf.ones(3))
    np.testing.assert_allclose(matrix, 1 - WEIGHT_DECAY)
    np.testing.assert_array_equal(vector, 1)


def test_recomputed_activations_repeat_the_dropout():
    step, found = Step([part(1)], np.uint32([5]), learning_rate=0), []
    # Each of the two layers must be recomputed with its own masks.
    task = dataclasses.replace(TASK, config=dataclasses.replace(CONFIG, num_hidden_layers=2))
    for recompute in (False, True):
        each = train_step("float32", task=task)
        each.model.encoder.recompute_activations = recompute
        found.append(each.gradients(step)[0])
    assert found[0].keys() == found[1].keys()
    for name, gradient in found[0].items():
        np.testing.assert_allclose(found[1][name], gradient, atol=1e-6, err_msg=name)


def test_when_one_replica_overflows_all_take_the_step_at_a_lower_scale():
    both, mild, wild = train_step("mixed_float16", replicas=2), part(0), part(300)
    step = Step([mild, wild], np.uint32([1, 2]), learning_rate=1e-3)
    scale = LossScale().scale
    mild_twice = dataclasses.replace(step, micro_batches=[mild, mild])
    assert np.isfinite(both.gradients(mild_twice, scale)[1]["gradient_norm"])
    assert not np.isfinite(both.gradients(step, scale)[1]["gradient_norm"])

    [metrics] = both.run([step])
    assert both.loss_scale.scale < scale
    exact = train_step("float32")
    assert metrics == pytest.approx(exact.run([step])[0], rel=0.01)
    for name, variable in both.optimizer.variables.items():
        first, second = (copy.numpy() for copy in variable.values)
        np.testing.assert_array_equal(first, second)
        if name.endswith("adam_m"):
            np.testing.assert_allclose(first, exact.optimizer.variables[name], atol=1e-3)


def test_replicas_draw_different_dropout_masks(monkeypatch, run, tmp_path):
    """Both get the same examples, so only their masks can tell their losses apart."""
    inputs, all_reduce, losses = TrainStep.inputs, TrainStep._all_reduce, []

    def alike(self, step, scale):
        return inputs(
            self, dataclasses.replace(step, micro_batches=step.micro_batches[:1] * 2), scale
        )

    def watched(self, totals):
        each = totals[1]["masked_lm_loss"].values
        tf.numpy_function(lambda *pair: losses.append(pair), each, [])
        return all_reduce(self, totals)

    monkeypatch.setattr(TrainStep, "inputs", alike)
    monkeypatch.setattr(TrainStep, "_all_reduce", watched)
    flags = {"output_dir": tmp_path / "run", "num_cpu_replicas": 2, "stop_at_step": 3}
    run("run_pretraining", {**one_random_layer(tmp_path), **flags})
    assert len(losses) == len(read_metrics(tmp_path / "run")) == 3
    assert all(first != second for first, second in losses)


def test_the_loss_scale_doubles_after_2000_good_steps():
    loss_scale = LossScale(8, good_steps=1998)
    loss_scale.count_good_step()
    assert loss_scale.scale == 8
    loss_scale.count_good_step()
    assert loss_scale == LossScale(16, good_steps=0)
