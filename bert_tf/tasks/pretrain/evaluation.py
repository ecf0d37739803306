"""Scores a pre-trained model on held-out records, and warns if it has learnt too little."""

import math

import numpy as np

from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.objectives.objective import Objectives
from bert_tf.pretraining_data.reading import PretrainingRecords
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.pretrain.objectives import Choice
from bert_tf.tasks.pretrain.options import PretrainEvaluationOptions, RecipeOptions
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.training.run import Scores

_log = get_logger(__name__)

# A model that does not yet read a token's neighbours stalls 5 to 10% under the frequencies' loss.
_STALLED = 0.9


class HeldOutRecords:
    """Scores a model as the original does, beside what trivial answers would score."""

    metric = "loss"

    def __init__(
        self,
        task: PretrainTask,
        choice: Choice,
        records: PretrainingRecords,
        counts: np.ndarray,
        options: PretrainEvaluationOptions,
    ) -> None:
        size, most_batches = options.eval_batch_size, options.max_eval_steps
        evaluated = min(size * most_batches, len(records))
        _log.info("Evaluation takes %d of %d records.", evaluated, len(records))
        objectives = choice.held_out(records, counts)
        self._objectives, self._count = Objectives(task, objectives), math.ceil(evaluated / size)
        self._batches = lambda: self._objectives.batches(records.once(size, most_batches), 0)
        self.fingerprint = f"{records.fingerprint} {evaluated} {choice.pair_weight}"
        if choice.name not in ("mlm+nsp", "mlm"):
            self.fingerprint += f" {choice.name}"
        self.baselines: dict[str, float] = {}
        for objective in objectives:
            self.baselines |= objective.baselines(self._batches())

    def evaluate(self, runner: Runner) -> dict[str, Evaluation]:
        batches = progress_bar("Evaluating", self._batches(), total=self._count, unit="batch")
        return {"": Evaluation(self._objectives.evaluate(runner, batches) | self.baselines)}


def warn_if_stalled(
    scores: Scores, choice: Choice, recipe: RecipeOptions, from_scratch: bool
) -> None:
    """Warns after training if the loss rose, or is near that of the tokens' frequencies."""
    name = f"{choice.score}_loss"
    loss, baseline = scores[name], scores.get("frequency_loss", np.inf)
    if loss > scores.get(f"initial_{name}", np.inf):
        _log.warning(
            "The %s rose from %.2f to %.2f. Start again with a lower --learning_rate, fewer "
            "--num_train_steps or more text.",
            name,
            scores[f"initial_{name}"],
            loss,
        )
    elif loss > _STALLED * baseline:
        if not from_scratch:
            advice = "Raise --num_train_steps, or start from a model of this text's language."
        elif recipe.recipe == "original" and recipe.initialization == "original":
            advice = "Start again with --recipe=fast, which gets there in far fewer steps."
        else:
            advice = "Try more --num_train_steps, more text or a lower --learning_rate."
        _log.warning(
            "The model has learnt little but how frequent each token is: its %s is %.2f, and "
            "frequencies alone give %.2f. %s",
            name,
            loss,
            baseline,
            advice,
        )
