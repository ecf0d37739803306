"""What a GPU would get, as far as a machine without one can tell."""

import signal
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config, kernels

from bert_tf.base import startup
from bert_tf.runtime import cluster
from bert_tf.runtime.devices import Worker
from bert_tf.runtime.runner import Runner, without_tf32
from bert_tf.training.callbacks import Evaluate
from bert_tf.training.steps import CompiledTrainStep, Step
from tests.support import TRAJECTORY
from tests.toy_models import ONE_LAYER
from tests.training.test_step import part, train_step

GPU = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
set_up_gpus = startup.set_up_gpus.__wrapped__


def test_a_gpu_grows_its_memory(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [GPU])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", growth := mock.Mock())
    set_up_gpus()
    growth.assert_called_once_with(GPU, True)


def test_tf32_is_off_until_the_last_of_overlapping_users_has_left():
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    first, second = without_tf32(), without_tf32()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not is_on()
    assert is_on()


@pytest.mark.parametrize("visible, warns", [("0", True), ("", False)])
def test_a_driver_without_a_gpu_is_reported(visible, warns, caplog, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(startup.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    set_up_gpus()
    assert ("tensorflow[and-cuda]" in caplog.text) == warns


@pytest.mark.parametrize("gpus, expected", [([GPU], "NCCL"), ([], "AUTO")])
def test_workers_with_gpus_ask_for_nccl(gpus, expected, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", strategy := mock.Mock())
    cluster._join_workers.__wrapped__(Worker(("localhost:1",), 0))
    assert strategy.call_args.kwargs["communication_options"].implementation.name == expected


def test_a_gpu_predicts_in_larger_batches(loaded, monkeypatch):
    model = loaded("topics", engine="tensorflow")
    texts, counts = [f"the river {n} " * 8 for n in range(200)], []
    for gpus in ([], [GPU]):
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind, gpus=gpus: gpus)
        with mock.patch.object(
            Runner, "run_packed", autospec=True, side_effect=Runner.run_packed
        ) as batches:
            model.classify(texts)
        counts.append(batches.call_count)
    assert counts[0] > 2 * counts[1]


def settings_of_the_process():
    return {
        "tf32": tf.config.experimental.tensor_float_32_execution_enabled(),
        "grappler": tf.config.optimizer.get_experimental_options(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }


def test_a_deterministic_run_has_no_tf32_and_puts_the_process_back(monkeypatch, run, tmp_path):
    before, during = settings_of_the_process(), []
    monkeypatch.setattr(Evaluate, "on_updates", lambda *_: during.append(settings_of_the_process()))
    flags = {**TRAJECTORY, **ONE_LAYER, "init_checkpoint": None}
    flags |= {"output_dir": tmp_path, "stop_at_step": 1, "deterministic": True}
    try:
        assert "1 device(s) (CPU)" in run("run_pretraining", flags)
        assert config.is_op_determinism_enabled()
    finally:
        config.disable_op_determinism()
    assert before["tf32"] and not during[0]["tf32"]
    assert settings_of_the_process() == before


def test_every_operation_outside_xla_has_a_gpu_kernel():
    def has_gpu_kernel(operation):
        found = kernels.get_registered_kernels_for_op(operation).kernel
        return any(kernel.device_type in ("GPU", "DEFAULT") for kernel in found)

    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow has no GPU kernels")
    whole = train_step("mixed_bfloat16", replicas=2, kind=CompiledTrainStep)
    step = Step([part(1)] * 4, np.uint32([1, 2, 3, 4]), 0)
    traced = tf.function(whole._step, autograph=False).get_concrete_function(
        tf.nest.map_structure(tf.constant, whole.inputs(step, 1.0)), tf.zeros(3)
    )
    operations = traced.graph.get_operations()
    calls = [operation for operation in operations if operation.type.endswith("PartitionedCall")]
    assert len(calls) == 6 and all(call.get_attr("_XlaMustCompile") for call in calls)
    assert not has_gpu_kernel("StringSplit")
    assert [kind for kind in {each.type for each in operations} if not has_gpu_kernel(kind)] == []
