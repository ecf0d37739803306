"""The runs that the commands would make on public data, from random weights."""

from pathlib import Path
from typing import Any

import bert_tf
from benchmarks.gpu.exchange import Workload
from bert_tf.objectives.objective import Objectives
from bert_tf.tasks import registry
from bert_tf.training.run import Run


def prepare(workload: Workload, data: Path, work: Path, **flags: Any) -> Run:
    """`flags` give the model's size and its `vocab_file`."""
    flags = {"output_dir": work / "run", "do_train": True, **flags}
    flags |= {"train_batch_size": workload.batch, "max_seq_length": workload.length}
    if workload.data == "wikipedia":
        task, corpus = "pretrain", work / "corpus.txt"
        bert_tf.prepare_corpus(min((data / "wikipedia-en").iterdir()), corpus)
        flags["input_file"] = records = work / "records"
        flags["max_predictions_per_seq"] = masks = 20 * workload.length // 128
        bert_tf.create_pretraining_data(
            corpus,
            records,
            flags["vocab_file"],
            max_seq_length=workload.length,
            max_predictions_per_seq=masks,
        )
    elif workload.data == "squad":
        task = "answer"
        flags["train_file"] = min((data / "squad-v1.1").glob("*.json"))
    else:
        task = "classify"
        flags |= {"task_name": workload.data, "data_dir": data / "glue" / workload.data}
    training = registry.by_name()[task]
    options = training.run_options.from_arguments(flags).with_actions()
    return training.prepare(options, work)


def feeder_of(run: Run) -> tuple[Any, Objectives]:
    """Returns what feeds the run's batches to this machine's device, and what they train."""
    cluster = run.options.start_devices()
    from bert_tf.training.feeding import Feeder

    assert cluster
    objectives = Objectives(run.task, run.objectives)
    return Feeder(run, objectives, cluster), objectives
