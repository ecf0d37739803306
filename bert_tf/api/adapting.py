"""`bert_tf.adapt`: raw text to a pre-trained model, through the pipeline's own steps."""

import dataclasses
from typing import Literal

from bert_tf.api import adapting_data, running, training
from bert_tf.api.adapting_data import TextOptions, TextRecords
from bert_tf.api.model import LoadedModel
from bert_tf.api.signatures import takes
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.options import option
from bert_tf.tasks.pretrain.options import PretrainOptions, RecipeOptions
from bert_tf.tasks.pretrain.task import PretrainTask

_log = get_logger(__name__)

_EVALUATIONS = 5


@dataclasses.dataclass(frozen=True)
class _Budget:
    """How often a run goes over its text, and the bounds on the steps that this gives."""

    passes: int
    least_steps: int
    most_steps: int


_FROM_SCRATCH = _Budget(passes=10, least_steps=500, most_steps=100_000)
_FROM_A_MODEL = _Budget(passes=3, least_steps=50, most_steps=10_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptOptions(TextOptions, RecipeOptions):
    recipe: Literal["fast", "original"] = option(
        "fast", "The defaults for the start, the learning rate, dropout and masking."
    )
    num_train_steps: int | None = option(
        None, "The step to train up to. By default it follows from the size of the text.", 1
    )


@takes(AdaptOptions)
def adapt(options: AdaptOptions) -> LoadedModel:
    """Goes on pre-training `init_checkpoint` on raw text, or pre-trains a new `bert_size` on it.

    The corpus and the records stay in `output_dir`, and the same call resumes the run.
    """
    with training.stopping_as_python_does():
        return training.train_model(PretrainTask, _pretraining_options(options))


def run_adaptation(options: AdaptOptions) -> dict[str, float]:
    """The same without loading the model. Returns its held-out scores."""
    with running.prepared(PretrainTask, _pretraining_options(options)) as run:
        return run.execute()


def _pretraining_options(options: AdaptOptions) -> PretrainOptions:
    if options.worker:
        raise UserError(
            "adapt runs on one machine. For the workers in TF_CONFIG, make the records with "
            "prepare_corpus and create_pretraining_data, and start run_pretraining on each."
        )
    text = adapting_data.prepare(options, insist=options.num_train_steps is not None)
    steps = options.num_train_steps or _choose_steps(text, options.train_batch_size)
    if options.recipe == "original":
        options = options.with_defaults(num_warmup_steps=steps // 10)
        options = options.replace(given=options.given | {"num_warmup_steps"})
    passed_on = options.given & PretrainOptions.describe().keys()
    return PretrainOptions.from_arguments(
        {
            "recipe": options.recipe,
            "num_train_steps": steps,
            "nsp_weight": 1.0 if text.sentence_pairs else 0.0,
            "eval_every_steps": -(-steps // _EVALUATIONS) if options.do_eval else None,
            "log_steps": min(max(steps // 20, 1), PretrainOptions.log_steps),
            "dynamic_masking": True,
            **{name: getattr(options, name) for name in passed_on},
            "input_file": adapting_data.records_file(options.folder),
            "eval_file": adapting_data.held_out_file(options.folder) if options.do_eval else None,
            "do_train": True,
            "do_eval": options.do_eval,
        }
    )


def _choose_steps(text: TextRecords, batch_size: int) -> int:
    budget = _FROM_SCRATCH if text.from_scratch else _FROM_A_MODEL
    steps_a_pass = text.records_a_pass / batch_size
    steps = min(max(round(budget.passes * steps_a_pass), budget.least_steps), budget.most_steps)
    _log.info(
        "%s steps go over the text %.1f times. --num_train_steps sets another number.",
        f"{steps:,}",
        steps / steps_a_pass,
    )
    return steps
