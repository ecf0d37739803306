"""What `--compile=whole_step` spends on padding, program size and the host. It needs no GPU."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.gpu.exchange import WORKLOADS, Workload
from benchmarks.gpu.setups import feeder_of, prepare
from benchmarks.speed.workloads import BASE
from bert_tf.base import files, startup

_EXAMPLES = 64_000
_TIMED_STEPS = 200
_VOCABULARY = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz")


def padding_and_program(workload: Workload, data: Path, work: Path) -> None:
    run = prepare(workload, data, work, bert_size="base", vocab_file=BASE)
    feeder, objectives = feeder_of(run)
    buckets, shapes, real, slots = feeder.choose_buckets(), set(), 0, 0
    for batch in itertools.islice(feeder.batches(0), _EXAMPLES // workload.batch):
        [packed] = buckets.pack(batch)
        shapes.add(tuple(array.shape for array in packed.values()))
        real += int(np.count_nonzero(packed["input_mask"]))
        slots += packed["input_mask"].size
    import tensorflow as tf

    from bert_tf.training.steps import CompiledTrainStep, Step

    model = run.task.build_model("mixed_bfloat16", skip_init=True)
    train_step = CompiledTrainStep(objectives, model, tf.distribute.get_strategy())
    [inputs] = train_step.inputs(Step([packed], np.ones(1, np.uint32), 1e-5), scale=1.0)
    inputs = tf.nest.map_structure(tf.constant, inputs)
    lowered = train_step.programs(inputs)[0].experimental_get_compiler_ir(inputs)
    binary, text = (
        len(lowered(stage=each)) / 1e6 for each in ("stablehlo_serialized", "stablehlo")
    )
    padding = f"{1 - real / slots:.1%} padding, in {len(shapes)} shapes"
    size = f"{binary:.2f} MB, or {text:.2f} MB as text"
    print(f"{workload.title}: {padding}; a program of {size}", flush=True)


def host_time(data: Path, work: Path) -> None:
    """The 12 layers and their batch are so small that almost none of a step is arithmetic."""
    config = {"vocab_size": len(_VOCABULARY), "hidden_size": 8, "intermediate_size": 8}
    files.write_json(work / "config.json", {**config, "num_attention_heads": 1})
    files.write_text(work / "vocab.txt", "\n".join(_VOCABULARY))
    flags = {"bert_config_file": work / "config.json", "vocab_file": work / "vocab.txt"}
    run = prepare(Workload("", "wikipedia", batch=1, length=16), data, work, **flags)
    feeder, objectives = feeder_of(run)
    import tensorflow as tf

    from bert_tf.batching.packing import Shapes
    from bert_tf.training.steps import CompiledTrainStep, Step, TrainStep

    batch = next(feeder.batches(0))
    packed = {
        TrainStep: [objectives.pack(batch[0], Shapes(few=True))],
        CompiledTrainStep: feeder.choose_buckets().pack(batch),
    }
    for kind, parts in packed.items():
        train_step = kind(objectives, run.task.build_model("float32"), tf.distribute.get_strategy())
        steps = [Step(parts, np.ones(1, np.uint32), 1e-5)] * _TIMED_STEPS
        train_step.run(steps[:3])
        start = time.process_time()
        train_step.run(steps)
        spent = (time.process_time() - start) / len(steps)
        print(f"{kind.__name__}: {1e3 * spent:.1f} ms of CPU time a step", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has glue, squad-v1.1 and wikipedia-en")
    data = parser.parse_args().data
    startup.take_over_the_process()
    with tempfile.TemporaryDirectory() as work:
        squad = Workload("SQuAD", "squad", length=384)
        for name, workload in {**WORKLOADS, "squad": squad}.items():
            padding_and_program(workload, data, Path(work, name))
        host_time(data, Path(work))


if __name__ == "__main__":
    main()
