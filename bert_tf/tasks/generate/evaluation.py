"""BLEU and chrF from sacreBLEU, and ROUGE from rouge-score, all from 0 to 100."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import regex

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats import delimited
from bert_tf.formats.parallel import SourceTargets
from bert_tf.formats.sources import Examples
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.review import with_other_columns
from bert_tf.tasks.generate.encoding import Generation
from bert_tf.tokenization.words import IDEOGRAPHS, UNSPACED, compose

_SCRIPTS = f"{UNSPACED}\u0f40-\u0fbc"  # Tibetan parts its syllables, but not with spaces.
_UNSPACED = regex.compile(rf"[[{_SCRIPTS}]--\p{{P}}]\p{{M}}*", regex.V1)
_WORD = regex.compile(
    rf"{_UNSPACED.pattern}|[\p{{L}}\p{{N}}][\w\p{{N}}--_--[{_SCRIPTS}]]*", regex.V1
)
_UNSPACED_SHARE, _CHINESE_SHARE = 0.2, 0.95
_ROUGE_KINDS = {"eval_rouge1": "rouge1", "eval_rouge2": "rouge2", "eval_rouge_l": "rougeL"}


class _Words:
    """Words in any script, or characters in an unspaced one. rouge-score's own keeps only ASCII."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def score_generations(
    outputs: Sequence[str], targets: Sequence[Sequence[str]], lowercase: bool
) -> Evaluation:
    """Each output may have several targets. `lowercase` is for a model that writes no capitals."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import BLEU, CHRF

    outputs, targets = list(map(compose, outputs)), [list(map(compose, each)) for each in targets]
    tokenizer = _bleu_tokenizer(itertools.chain.from_iterable(targets))
    metrics = {
        "eval_bleu": BLEU(lowercase, force=True, tokenize=tokenizer),
        "eval_chrf": CHRF(lowercase=lowercase),
    }
    references = list(itertools.zip_longest(*targets))
    scores = {name: each.corpus_score(outputs, references).score for name, each in metrics.items()}

    rouge = RougeScorer(list(_ROUGE_KINDS.values()), tokenizer=_Words())
    found = list(map(rouge.score_multi, targets, outputs))
    for name, kind in _ROUGE_KINDS.items():
        scores[name] = 100 * statistics.fmean(each[kind].fmeasure for each in found)
    notes = [f"sacreBLEU's signature of {n}: {each.get_signature()}" for n, each in metrics.items()]
    return Evaluation(scores, notes=notes)


def _bleu_tokenizer(targets: Iterable[str]) -> str:
    """The one of sacreBLEU's that suits the script."""
    text = " ".join(targets)
    unspaced = len(_UNSPACED.findall(text))
    if unspaced <= _UNSPACED_SHARE * len(_WORD.findall(text)):
        return "13a"
    return (
        "zh" if len(regex.findall(f"[{IDEOGRAPHS}]", text)) > _CHINESE_SHARE * unspaced else "char"
    )


# JOINED: Writes generated texts: a line each for scoring tools, and a CSV for people.

_log = get_logger(__name__)


def write_predictions(
    folder: Path, examples: Examples[SourceTargets], results: Sequence[Generation]
) -> None:
    lines = (" ".join(each.text.splitlines()) for each in results)
    files.write_text(folder / "predictions.txt", "".join(f"{line}\n" for line in lines))
    header = ["row", "source", "prediction", "score", "truncated", "reached_max_length"]
    rows = [
        [
            row,
            example.source,
            each.text,
            round(each.score, 4),
            each.truncated,
            each.reached_max_length,
        ]
        for row, (example, each) in enumerate(zip(examples.items, results, strict=True), 1)
    ]
    path = folder / "predictions.csv"
    delimited.write_csv(path, *with_other_columns(header, rows, examples, range(len(rows))))
    _log.info("Wrote %d predictions to %s and predictions.txt.", len(rows), path)
