"""`--compile=whole_step`, the path of GPUs and TPUs, on CPU devices."""

import collections
import json
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertConfig
from bert_tf.batching.packing import Shapes
from bert_tf.training.feeding import MOST_SHAPES, ShapeBuckets
from bert_tf.training.steps import CompiledTrainStep, LossScale, Step
from tests.support import MODEL, assert_same_bits
from tests.toy_models import one_random_layer
from tests.training.test_step import REGRESSION, TASK, part, train_step


def values_of(each):
    return {name: variable.numpy() for name, variable in each.optimizer.variables.items()}


def test_it_resumes_bit_for_bit_from_a_checkpoint_of_the_other_path(copy_of, run, tmp_path):
    flags = {**one_random_layer(tmp_path), "output_dir": tmp_path / "whole", "log_steps": 100}
    flags |= {"num_train_steps": 6, "save_checkpoints_steps": 3}
    run("run_pretraining", {**flags, "compile": "kernels", "stop_at_step": 2})
    whole = {**flags, "compile": "whole_step"}
    assert "steps 3 to 6" in run("run_pretraining", whole)
    split = copy_of(whole, step=3)
    assert "steps 4 to 6" in run("run_pretraining", split)
    assert_same_bits(*(each["output_dir"] / "model.ckpt-6" for each in (whole, split)))


def test_neither_a_nan_nor_the_steps_on_their_way_after_it_change_a_weight():
    whole = train_step("float32", kind=CompiledTrainStep)
    sound, broken = (Step([part(target)], np.uint32([1]), 1e-3) for target in (1, np.nan))
    whole.run([sound])
    before = values_of(whole)
    [metrics] = whole.run([broken, sound])
    assert np.isnan(metrics["loss"])
    np.testing.assert_equal(values_of(whole), before)


def test_a_step_that_overflows_is_taken_again_at_a_lower_scale():
    steps = [Step([part(target)], np.uint32([1]), 1e-3) for target in (0, 300, 0)]
    whole = train_step("mixed_float16", kind=CompiledTrainStep)
    found, exact = whole.run(steps), train_step("float32").run(steps)
    assert whole.loss_scale.scale < LossScale().scale
    assert [x["loss"] for x in found] == pytest.approx([x["loss"] for x in exact], 0.02, 1e-4)


def test_accumulated_gradients_stay_on_their_replicas():
    both = train_step("float32", replicas=2)
    step = Step([part(1)] * 4, np.uint32([1, 2, 3, 4]), 0)
    gradients, _ = both.gradients(step)
    # A function's results on CPUs all call themselves CPU:0, so its operations are asked.
    totals = next(both._in_rounds(both._round_of_gradients, both.inputs(step, 1.0)))
    operations = both._add.get_concrete_function(totals, totals).graph.get_operations()
    devices = collections.Counter(op.device[-5:] for op in operations if op.type == "AddV2")
    assert devices["CPU:0"] == devices["CPU:1"] == devices.total() / 2 > len(gradients)


def examples_of(lengths):
    mask = (np.arange(64) < lengths[:, None]).astype(np.int32)
    targets = np.zeros(len(lengths), np.float32)
    return {"input_ids": 7 * mask, "input_mask": mask, "segment_ids": 0 * mask, "targets": targets}


def test_the_program_does_not_grow_with_the_batch():
    task = TASK.replace(config=BertConfig(9, 8, 1, 4, 8))
    whole, sizes = train_step("float32", kind=CompiledTrainStep, task=task), []
    for rows in (2, 256):
        batch = REGRESSION.pack(examples_of(np.full(rows, 64)), Shapes(few=True))
        [inputs] = whole.inputs(Step([batch], np.uint32([1]), 0), scale=1.0)
        inputs = tf.nest.map_structure(tf.constant, inputs)
        program = whole.programs(inputs)[0].experimental_get_compiler_ir(inputs)
        sizes.append(len(program(stage="stablehlo")))
    assert sizes[1] < 1.2 * sizes[0]


def test_batches_are_packed_into_few_shapes_and_an_outlier_still_fits():
    rng = np.random.default_rng(0)
    batches = [[examples_of(rng.integers(3, 40, 32))] for _ in range(120)]
    buckets = ShapeBuckets(REGRESSION, batches[:100], max_seq_length=64)
    masks = [buckets.pack(parts)[0]["input_mask"] for parts in batches[:100]]
    assert len({mask.shape for mask in masks}) <= MOST_SHAPES
    assert sum(map(np.count_nonzero, masks)) > 0.9 * sum(mask.size for mask in masks)
    for parts in (*batches[100:], [examples_of(np.full(32, 64))]):
        [packed] = buckets.pack(parts)
        assert np.count_nonzero(packed["input_mask"]) == parts[0]["input_mask"].sum()


def test_200_steps_of_squad_compile_one_trace_for_few_shapes(run, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"question": "where", "context": "the sea " * length + "river", "answer": "river"}
        for length in rng.integers(2, 40, 400)
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {**json.loads(MODEL["bert_config_file"].read_text()), **sizes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = {**MODEL, "bert_config_file": tmp_path / "config.json", "output_dir": tmp_path / "run"}
    flags |= {"train_file": tmp_path / "rows.json", "num_train_steps": 200, "compile": "whole_step"}
    flags |= {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 8}

    def watch(name):
        method = getattr(CompiledTrainStep, name)
        return mock.patch.object(CompiledTrainStep, name, autospec=True, side_effect=method)

    with watch("inputs") as calls, watch("replica_gradients") as traces:
        run("run_squad", flags)
    parts = [call.args[1].micro_batches[0] for call in calls.call_args_list]
    # XLA compiles a trace once for each set of shapes.
    assert traces.call_count == 1
    assert len({tuple(array.shape for array in each.values()) for each in parts}) <= MOST_SHAPES
    assert len(parts) == 200 and len({np.count_nonzero(x["input_mask"]) for x in parts}) > 50
