"""What every training command shares: its flags, its devices and its output folder."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import files
from bert_tf.checkpoints import hub
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.cli import parsing, shared_flags
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.cli.startup import start_tensorflow
from bert_tf.errors import UserError
from bert_tf.training import tf_config
from bert_tf.training.options import PRECISIONS, STRATEGIES, DeviceOptions, TrainingOptions

if TYPE_CHECKING:
    from bert_tf.training.cluster import Cluster

_log = logging.getLogger(__name__)

_TPU_ADDRESS_FLAGS = ("tpu_name", "tpu_zone", "gcp_project", "master")
_LISTS_OF_PATHS = ("input_file", "eval_file", "dev_file")
_PATHS = ("output_dir", "data_dir", "bert_config_file", "train_file", "test_file", "predict_file")
_PATHS_OR_MODEL_NAMES = ("init_checkpoint", "vocab_file")


def define_flags(define: Definer) -> None:
    define.required("output_dir", "For checkpoints and results. A rerun resumes from it.")
    define.switch("do_train", False, "Train.")
    define.switch("do_eval", False, "Evaluate, and write eval_results.txt.")
    define.count("train_batch_size", 32, "Examples in an update, over all devices.")
    define.count("eval_batch_size", 8, "Examples evaluated at once.")
    define.number("learning_rate", 5e-5, "Adam's rate before warm-up and decay.")
    define.switch(
        "adam_bias_correction",
        False,
        "Correct Adam's moments, as transformers does and the original does not. Use it with a "
        "learning rate that was tuned there.",
    )
    define.count("stop_at_step", None, "Stop here, on the schedule of the whole run.")
    define.count("eval_every_steps", None, "Evaluate so often, and keep the best model in model/.")
    define.count("early_stopping_patience", None, "Stop after so many evaluations with no gain.")
    define.count("gradient_accumulation_steps", 1, "Split each batch in so many, to save memory.")
    define.switch("recompute_activations", False, "Run each layer twice, to save memory.")
    define.count("save_checkpoints_steps", 1000, "Steps between checkpoints.")
    define.count("keep_checkpoint_max", 5, "Checkpoints to keep; 0 keeps all.", least=0)
    define.count("log_steps", 100, "Steps between lines in metrics.jsonl and TensorBoard.")
    shared_flags.define_seed(define)
    define.switch("shuffle", True, "Shuffle the training data. False keeps file order.")
    define.choice("precision", "auto", PRECISIONS, "auto: bfloat16 where it is native.")
    define.choice(
        "distribution_strategy",
        "auto",
        STRATEGIES,
        "auto: all local GPUs, and the workers in TF_CONFIG when it is set.",
    )
    define.count("num_cpu_replicas", 1, "Try replication on so many parts of the CPU.")
    define.switch("use_tpu", False, "The same as --distribution_strategy=tpu.")
    define.text("tpu_name", None, "The TPU's name or grpc:// address. By default this machine's.")
    define.text("tpu_zone", None, "The TPU's zone.")
    define.text("gcp_project", None, "The TPU's project.")
    define.text("master", None, "The TPU's grpc:// address, instead of --tpu_name.")
    define.count("num_tpu_cores", 8, "No effect: all of the TPU's cores are used.")
    define.count("iterations_per_loop", 1000, "Steps in each call to a TPU.")


def read_options(values: flags.FlagValues) -> tuple[TrainingOptions, DeviceOptions]:
    if values.early_stopping_patience and not values.eval_every_steps:
        raise UserError("--early_stopping_patience needs --eval_every_steps.")
    options = from_flags(TrainingOptions, values, output_dir=files.named_path(values.output_dir))
    return options, _device_options(values)


def _device_options(values: flags.FlagValues) -> DeviceOptions:
    wanted = values.distribution_strategy
    if values.use_tpu and wanted not in ("auto", "tpu"):
        raise UserError(f"--use_tpu cannot go with --distribution_strategy={wanted}.")
    wanted = "tpu" if values.use_tpu else wanted
    worker = tf_config.read_worker_place() if wanted in ("auto", "multi_worker") else None
    if wanted == "multi_worker" and not worker:
        raise UserError("--distribution_strategy=multi_worker needs a cluster in TF_CONFIG.")
    if values.num_cpu_replicas > 1 and (worker or wanted not in ("auto", "mirrored")):
        raise UserError("--num_cpu_replicas needs --distribution_strategy=mirrored.")
    if wanted == "tpu" and values.precision == "float16":
        raise UserError("A TPU has no float16. Give --precision=bfloat16 or float32.")
    for name in _TPU_ADDRESS_FLAGS:
        if values[name].value and wanted != "tpu":
            _log.warning("--%s has no effect without --use_tpu.", name)
    return from_flags(DeviceOptions, values, worker=worker, use_tpu=wanted == "tpu")


def start(values: flags.FlagValues, devices: DeviceOptions) -> "Cluster":
    """Starts TensorFlow. Only training needs other machines and devices."""
    if not values.do_train:
        cluster = start_tensorflow()
        cluster.is_chief = devices.is_chief
        if not cluster.is_chief:
            _log.info("This worker has nothing to do: the chief evaluates and predicts.")
        return cluster
    if place := devices.worker:
        _log.info(
            "One of %d workers, at %s: waiting for the others. %s writes the results.",
            *(len(place.addresses), place.addresses[place.number]),
            "This one" if devices.is_chief else place.addresses[0],
        )
    return start_tensorflow(devices)


def own_folder(folder: Path, cluster: "Cluster") -> contextlib.AbstractContextManager[None]:
    from bert_tf.training import run_folder

    return run_folder.lock(folder) if cluster.is_chief else contextlib.nullcontext()


def report(folder: Path, scores: Mapping[str, float], step: int, just_trained: bool) -> None:
    from bert_tf.training import evaluation, model_card

    evaluation.write_results(folder, {**scores, "global_step": step})
    if just_trained:
        model_card.add_scores(folder, scores)


def flagfile(command: str, values: flags.FlagValues, plan: ModelPlan) -> str:
    """The run's flags, with the defaults filled in and paths that hold in any folder."""

    def in_full(name: str) -> str:
        return str(files.named_path(name).absolute())

    # An action that was inferred is inferred again, from the files that are given then.
    actions = [name for name in ("do_train", "do_eval", "do_predict") if name in values]
    resolved: dict[str, Any] = {name: None for name in actions if not values[name].present}
    for name in (*_LISTS_OF_PATHS, *_PATHS, *_PATHS_OR_MODEL_NAMES):
        value = getattr(values, name, None)
        if value and name in _LISTS_OF_PATHS:
            resolved[name] = ",".join(map(in_full, files.split_commas(value)))
        elif value and (name in _PATHS or not _names_a_published_model(value)):
            resolved[name] = in_full(value)
    if plan.tokenizer:
        resolved["do_lower_case"] = plan.tokenizer.do_lower_case
        resolved["strip_accents"] = plan.tokenizer.strip_accents
    return f"# bert-tf {command}: the flags of this run.\n{parsing.as_flagfile(values, resolved)}"


def _names_a_published_model(name: str) -> bool:
    return hub.looks_like_model_name(name) and not any(
        Path(name + ending).exists() for ending in ("", ".index")
    )
