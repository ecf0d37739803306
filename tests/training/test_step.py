import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertConfig
from bert_tf.batching.packing import Shapes
from bert_tf.formats.labels import LabelSet
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.training.steps import LossScale, Step, TrainStep
from tests.support import read_metrics, with_all_that_is_random

CONFIG = BertConfig(50, 16, 2, 2, 24, max_position_embeddings=64)
REGRESSION = ClassifyTask(CONFIG, None, {})
REGRESSION.use_labels(LabelSet("regression", ()))


def part(target):
    ids = np.random.default_rng(0).integers(0, 50, (2, 8))
    examples = {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": 0 * ids}
    return REGRESSION.pack({**examples, "targets": np.float32([target] * 2)}, Shapes(few=True))


def updater(policy, replicas=1, kind=TrainStep):
    devices = ["CPU:0", "CPU:1"][:replicas]
    strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
    keras.utils.set_random_seed(0)
    with strategy.scope():
        return kind(REGRESSION, REGRESSION.build_model(policy), strategy)


def test_recomputed_activations_repeat_the_dropout():
    step, found = Step([part(1)], np.uint32([5]), rate=0), []
    for recompute in (False, True):
        each = updater("float32")
        each.model.encoder.recompute_activations = recompute
        found.append(each.gradients(step)[0])
    assert found[0].keys() == found[1].keys()
    for name, gradient in found[0].items():
        np.testing.assert_allclose(found[1][name], gradient, atol=1e-6, err_msg=name)


def test_when_one_replica_overflows_all_take_the_step_at_a_lower_scale():
    both, calm, wild = updater("mixed_float16", replicas=2), part(0), part(300)
    step = Step([calm, wild], np.uint32([1, 2]), rate=1e-3)
    scale = LossScale().scale
    calm_twice = dataclasses.replace(step, parts=[calm, calm])
    assert np.isfinite(both.gradients(calm_twice, scale)[1]["gradient_norm"])
    assert not np.isfinite(both.gradients(step, scale)[1]["gradient_norm"])

    [metrics] = both.run([step])
    assert both.loss_scale.scale < scale
    exact = updater("float32")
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
        return inputs(self, dataclasses.replace(step, parts=step.parts[:1] * 2), scale)

    def watched(self, totals):
        each = totals[1]["masked_lm_loss"].values
        tf.numpy_function(lambda *pair: losses.append(pair), each, [])
        return all_reduce(self, totals)

    monkeypatch.setattr(TrainStep, "inputs", alike)
    monkeypatch.setattr(TrainStep, "_all_reduce", watched)
    flags = {"output_dir": tmp_path / "run", "num_cpu_replicas": 2, "stop_at_step": 3}
    run("run_pretraining", {**with_all_that_is_random(tmp_path), **flags})
    assert len(losses) == len(read_metrics(tmp_path / "run")) == 3
    assert all(first != second for first, second in losses)
