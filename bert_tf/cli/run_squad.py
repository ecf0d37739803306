"""The `run_squad` command."""

import functools
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bert_tf.cli import fine_tuning, shared_flags
from bert_tf.cli.fine_tuning import DevSet, Run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets.squad import Questions, read_questions
from bert_tf.errors import UserError, name_some
from bert_tf.inputs.question_windows import EncodedQuestions, WindowOptions, encode_questions
from bert_tf.scoring import answers, prediction_files
from bert_tf.scoring.outcome import Outcome

if TYPE_CHECKING:
    from bert_tf.training.evaluation import Evaluator

_log = logging.getLogger(__name__)

_REMEMBERED = (
    *("max_seq_length", "doc_stride", "max_query_length"),
    *("n_best_size", "max_answer_length", "version_2_with_negative", "null_score_diff_threshold"),
)


def define_flags(define: Definer) -> None:
    define.text("train_file", None, "Questions with answers, in SQuAD's JSON layout.")
    define.text("predict_file", None, "Questions to answer. If it has answers, they are scored.")
    define.count("doc_stride", 128, "Tokens from one window of the context to the next.")
    define.count("max_query_length", 64, "Longer questions are cut.")
    define.count("n_best_size", 20, "Starts, ends and answers to consider.")
    define.count("max_answer_length", 30, "Tokens in an answer, at most.")
    define.switch("version_2_with_negative", False, "Some questions have no answer, as in 2.0.")
    define.number(
        "null_score_diff_threshold",
        0.0,
        "Give no answer if that scores more than this above the best span.",
        least=None,
    )
    define.switch("verbose_logging", False, "No effect: all warnings are shown.")
    fine_tuning.define_flags(define, max_seq_length=384)


def run(values: flags.FlagValues) -> None:
    fine_tuning.settle_actions(values, "predict_file")
    this = Run("run_squad", values, _REMEMBERED)
    this.has_head("BertForQuestionAnswering")
    this.check_pairs()

    def read(path: Path, training: bool) -> Questions:
        encoding = shared_flags.encoding(values)
        return read_questions(path, training, values.version_2_with_negative, encoding)

    encode = functools.partial(
        encode_questions, tokenizer=this.tokenizer, options=from_flags(WindowOptions, values)
    )
    train, dev_questions = this.labelled_data(read)
    train_data = encode(train).sequences if train else None
    dev, test = {suffix: encode(each) for suffix, each in dev_questions.items()}, None
    if values.do_predict or (this.evaluates and not dev):
        test = encode(read(this.file("predict_file"), False))
        unanswered = test.source.without_answers
        if not dev and (this.evaluates or not unanswered):
            dev, values.do_eval = {"": test}, values.do_eval or values.do_predict
        elif 0 < len(unanswered) < len(test.source):
            _log.warning("%s is not scored: %s has no answer.", test.source.path, unanswered[0])
    for each in dev.values():
        if unanswered := each.source.without_answers:
            raise UserError(
                f"{each.source.path} cannot be scored: {name_some(unanswered)} has no answer."
            )

    cluster = this.start()
    from bert_tf.tasks import answering

    options = from_flags(answers.AnswerOptions, values)
    written: list[answers.Answer] = []

    def predict(evaluator: "Evaluator") -> None:
        assert test
        written.extend(answering.predict(evaluator, test, values.predict_batch_size, options))
        by_id = {q.id: answer for q, answer in zip(test.source.questions, written, strict=True)}
        prediction_files.write_answers(this.folder, by_id, values.version_2_with_negative)

    def evaluate(data: EncodedQuestions, evaluator: "Evaluator") -> Outcome:
        found = written if data is test else []
        found = found or answering.predict(evaluator, data, values.eval_batch_size, options)
        return Outcome(answers.score(data.source.questions, [answer.text for answer in found]))

    dev_sets = {
        suffix: DevSet(each.sequences, functools.partial(evaluate, each))
        for suffix, each in dev.items()
    }
    this.carry_out(cluster, answering.Answering(), train_data, dev_sets, "eval_f1", predict)
