"""Lowers the real whole-step programs to StableHLO, with real packed batches. It needs no GPU."""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.exchange import WORKLOADS, Lowered, initial_values
from benchmarks.gpu.setups import feeder_of, prepare
from benchmarks.speed.batches import for_transformers
from benchmarks.speed.workloads import BASE
from bert_tf.base import startup
from bert_tf.families.config import SIZES, hugging_face_json
from bert_tf.training.run import Run

_RATE = 2e-5


def lower(run: Run, precision: str, count: int) -> Lowered:
    feeder, objectives = feeder_of(run)
    import tensorflow as tf

    from bert_tf.training.steps import CompiledTrainStep, Step, TrainStep

    task, strategy, buckets = run.task, tf.distribute.get_strategy(), feeder.choose_buckets()
    batches = list(itertools.islice(feeder.batches(0), count))
    steps = [Step(buckets.pack(x), np.array([n], np.uint32), _RATE) for n, x in enumerate(batches)]
    policy = "float32" if precision == "float32" else f"mixed_{precision}"
    compiled = CompiledTrainStep(objectives, task.build_model(policy, skip_init=True), strategy)
    reference = TrainStep(objectives, task.build_model("float32", skip_init=True), strategy)
    reference.model.encoder.recompute_activations = True  # So that the large batches fit.
    variables = {**compiled.optimizer.variables, "is_sound": compiled.is_sound}
    shapes = {name: list(variable.shape) for name, variable in variables.items()}
    for name, value in initial_values(shapes).items():
        if name in reference.optimizer.variables:
            reference.optimizer.variables[name].assign(value)

    def variables_of(graph: Any) -> list[str]:
        names = {id(variable.handle): name for name, variable in variables.items()}
        return [names[id(handle)] for handle in graph.captured_inputs]

    inputs = [compiled.inputs(step, scale=1.0)[0] for step in steps]
    by_shape = {_shape_of(each): tf.nest.map_structure(tf.constant, each) for each in inputs}
    gradients, update = compiled.programs(inputs[0])
    graph = gradients.get_concrete_function()
    factors = compiled.factors(steps[0], scale=1.0)
    totals = tf.nest.map_structure(lambda x: tf.zeros(x.shape), graph.structured_outputs)
    update_inputs = (*totals, tf.constant(factors))
    update_variables = variables_of(update.get_concrete_function(*update_inputs))
    return Lowered(
        config=hugging_face_json(task.config),
        precision=precision,
        variable_shapes=shapes,
        gradients=[_stablehlo(gradients, batch) for batch in by_shape.values()],
        gradients_variables=variables_of(graph),
        update=_stablehlo(update, *update_inputs),
        update_variables=update_variables,
        factors=factors.tolist(),
        batches=[
            {
                "program": list(by_shape).index(_shape_of(each)),
                "arguments": [(x.tolist(), x.dtype.name) for x in tf.nest.flatten(each)],
            }
            for each in inputs
        ],
        padded_batches=[for_transformers(examples) for [examples] in batches],
        loss_factors=inputs[0]["loss_factors"].tolist(),
        expected=reference.run([steps[0], steps[0]]),
    )


def _shape_of(batch: dict[str, np.ndarray]) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in batch.values())


def _stablehlo(program: Any, *arguments: Any) -> str:
    text: str = program.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has glue/SST-2, glue/MRPC and wikipedia-en")
    parser.add_argument("folder", type=Path, help="for the files that the GPU's machine needs")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--bert_size", choices=SIZES, default="base")
    parser.add_argument("--vocab_file", default=BASE)
    parser.add_argument("--precision", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--batches", type=int, default=40)
    arguments = parser.parse_args()
    startup.take_over_the_process()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as work:
            model = {"bert_size": arguments.bert_size, "vocab_file": arguments.vocab_file}
            run = prepare(WORKLOADS[name], arguments.data, Path(work), **model)
            lowered = lower(run, arguments.precision, arguments.batches)
        lowered.write(arguments.folder / f"{name}.json.gz")
        print(f"{name}: {len(lowered.gradients)} shape(s)", flush=True)


if __name__ == "__main__":
    main()
