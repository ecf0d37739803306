"""The runs that the commands would make on public data, from random weights."""

from pathlib import Path
from typing import Any

import bert_tf
from benchmarks.gpu.exchange import WORKLOADS
from benchmarks.speed.workloads import LENGTH
from bert_tf.base import startup
from bert_tf.tasks import registry
from bert_tf.tasks.task import Setup


def prepare(name: str, data: Path, work: Path, **flags: Any) -> Setup:
    """`flags` give the model's size and its `vocab_file`."""
    flags = {"output_dir": work / "run", "do_train": True, "max_seq_length": LENGTH, **flags}
    if name == "wikipedia":
        task, corpus = "pretrain", work / "corpus.txt"
        bert_tf.prepare_corpus(min((data / "wikipedia-en").iterdir()), corpus)
        flags["input_file"] = records = work / "records"
        bert_tf.create_pretraining_data(
            corpus, records, flags["vocab_file"], max_seq_length=flags["max_seq_length"]
        )
    elif name == "squad":
        task = "answer"
        flags |= {"train_file": min((data / "squad-v1.1").glob("*.json")), "max_seq_length": 384}
    else:
        task = "classify"
        flags |= {"task_name": name, "data_dir": data / "glue" / WORKLOADS[name]}
    task_class = registry.trainable_tasks()[task]
    options = task_class.run_options.from_arguments(flags).with_actions()
    return task_class.prepare(options, work, startup.start_tensorflow)
