"""`ask`: answers questions from an index, and scores the answers where the right ones are known."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, Options, PathName, group, option
from bert_tf.formats.documents import DocumentOptions
from bert_tf.formats.questions import read_open_questions
from bert_tf.formats.squad import Question
from bert_tf.inference.document_index import USUAL_ANSWERS, AskingOptions, DocumentIndex
from bert_tf.inference.explaining import printable
from bert_tf.inference.loading import LoadOptions
from bert_tf.inference.open_answers import DocumentAnswer, PassageHit
from bert_tf.tasks.answer.evaluation import holds_answer, score_answers

_log = get_logger(__name__)

_Found = tuple[list[DocumentAnswer], list[PassageHit]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AskOptions(Options):
    index: PathName = option(REQUIRED, "The folder that `index` has written.")
    model: PathName | None = option(None, "The index's embedding model, if that has moved.")
    question: str | None = option(None, "One question.")
    questions: PathName | None = option(
        None,
        "A file of questions: one a line, JSON Lines, a table or SQuAD's JSON. If it has their "
        "answers too, ours are scored.",
    )
    top_k: int = option(USUAL_ANSWERS, "The most answers for each question.", 1, 10_000)
    output_file: PathName | None = guard.output_option(
        None,
        "The JSON Lines to write. Unless they are scored, they go to standard output by default.",
    )
    asking: AskingOptions = group(AskingOptions, reader=REQUIRED)
    columns: DocumentOptions = group(
        DocumentOptions, without=("text_column", "id_column", "line_ids")
    )
    loading: LoadOptions = group(LoadOptions)

    def check(self) -> None:
        if bool(self.questions) == bool(self.question and self.question.strip()):
            raise UserError("Give --question or --questions, and not both.")


def ask(options: AskOptions) -> Iterator[str]:
    """Yields the lines to show: the answers, unless they go to a file, and any scores."""
    questions = [Question("1", options.question or "", "", None)]
    if options.questions:
        questions = read_open_questions(files.named_path(options.questions), options.columns)
    index, found = DocumentIndex(options.index, options.model, options.loading), []
    for question in progress_bar("Answering", questions, unit="question", delay=1):
        answers, passages = index.answer(question.text, options.asking)
        found.append((answers[: options.top_k], passages))

    known = [n for n, question in enumerate(questions) if question.answers is not None]
    json_lines = (_as_json(q, answers) for q, (answers, _) in zip(questions, found, strict=True))
    if options.output_file:
        files.write_lines(files.named_path(options.output_file), json_lines)
    elif options.question:
        yield from [*map(_as_line, found[0][0])] or [
            "No answer found. --min_score=0 shows any unlikely ones."
        ]
    elif not known:
        yield from json_lines
    if known:
        _log.info("%d of %d questions have known answers.", len(known), len(questions))
        for name, score in _scores(
            [questions[n] for n in known], [found[n] for n in known]
        ).items():
            yield f"{name} = {score:.4f}"


def _as_line(answer: DocumentAnswer) -> str:
    page = f", page {answer.page}" if answer.page else ""
    place = f"{answer.id}{page}, characters {answer.start} to {answer.end}"
    remark = "  (truncated)" if answer.truncated else ""
    return printable(f"{answer.score:.4f}  {' '.join(answer.text.split())}  ({place}){remark}")


def _as_json(question: Question, answers: Sequence[DocumentAnswer]) -> str:
    found = list(map(dataclasses.asdict, answers))
    record = {"id": question.id, "question": question.text, "answers": found}
    return json.dumps(record, ensure_ascii=False)


def _scores(questions: Sequence[Question], found: Sequence[_Found]) -> dict[str, float]:
    """Scores the best answers, and how often a passage that was read holds a right one."""
    best = [answers[0].text if answers else "" for answers, _ in found]
    scores = {n.removeprefix("eval_"): s for n, s in score_answers(questions, best).items()}
    were_read = [
        any(holds_answer(question, hit.text) for hit in passages)
        for question, (_, passages) in zip(questions, found, strict=True)
        if question.answers
    ]
    return scores | ({"recall": sum(were_read) / len(were_read)} if were_read else {})
