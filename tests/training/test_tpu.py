"""The TPU path, with the resolver mocked and CPU devices in the place of the cores."""

from unittest import mock

import pytest
import tensorflow as tf

from bert_tf.runtime import cluster
from bert_tf.training.steps import CompiledTrainStep
from tests.support import CLASSIFIER, TRAJECTORY, assert_ends_as_the_original, read_metrics
from tests.toy_models import ONE_LAYER

TPU = {"use_tpu": True, "tpu_name": "mine", "tpu_zone": "zone", "gcp_project": "project"}


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    fake = mock.Mock()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", fake)
    yield fake
    cluster._connect_to_tpu.cache_clear()


def use_as_tpu(strategy, monkeypatch):
    fake = mock.Mock(return_value=strategy)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", fake)
    return fake


def test_calls_of_many_steps_follow_the_original(resolver, monkeypatch, run, tmp_path):
    cores = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    make_strategy = use_as_tpu(cores, monkeypatch)
    flags = {"output_dir": tmp_path, "iterations_per_loop": 6, "save_checkpoints_steps": 15}
    flags["gradient_accumulation_steps"] = 2
    flags["log_steps"] = 20
    with mock.patch.object(
        CompiledTrainStep, "run", autospec=True, side_effect=CompiledTrainStep.run
    ) as calls:
        run("run_pretraining", {**TRAJECTORY, **TPU, **flags})
    resolver.connect.assert_called_once_with("mine", "zone", "project")
    make_strategy.assert_called_once_with(resolver.connect.return_value)
    assert [len(call.args[1]) for call in calls.call_args_list] == [6, 6, 3, 5]
    assert_ends_as_the_original(tmp_path)


class WhollyCompiled(tf.distribute.OneDeviceStrategy):
    """Like a TPU, it hands all of a replica's step to XLA, and takes only static shapes."""

    def run(self, fn, args=()):
        assert all(tensor.shape.is_fully_defined() for tensor in tf.nest.flatten(args))
        return super().run(tf.function(fn, jit_compile=True, autograph=False), args)


def test_a_whole_step_compiles(monkeypatch, run, tmp_path):
    use_as_tpu(WhollyCompiled("CPU:0"), monkeypatch)
    flags = {**CLASSIFIER, **ONE_LAYER, "do_train": True, "num_train_steps": 3, "log_steps": 1}
    flags |= {"gradient_accumulation_steps": 2, "learning_rate": 1e-3}
    said = run("run_classifier", {**flags, **TPU, "output_dir": tmp_path / "tpu"})
    assert "mixed_bfloat16" in said
    run("run_classifier", {**flags, "precision": "float32", "output_dir": tmp_path / "cpu"})
    on_tpu, on_cpu = ([x["loss"] for x in read_metrics(tmp_path / n)] for n in ("tpu", "cpu"))
    assert on_tpu == pytest.approx(on_cpu, abs=0.005)


def test_refusals(resolver, monkeypatch, refusal, tmp_path):
    flags = {**TRAJECTORY, **TPU, "output_dir": tmp_path}
    use_as_tpu(tf.distribute.get_strategy(), monkeypatch)
    uneven = {**flags, "gradient_accumulation_steps": 3}
    assert "cannot be split evenly" in refusal("run_pretraining", uneven)
    assert "no float16" in refusal("run_pretraining", {**flags, "precision": "float16"})
    cluster._connect_to_tpu.cache_clear()
    resolver.connect.side_effect = ValueError("No such TPU.")
    assert "has no TPU kernels" in refusal("run_pretraining", flags)
