"""Scores generated texts with sacreBLEU and rouge-score, and writes them."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import regex

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.sources import Examples
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Evaluator, write_rows
from bert_tf.tasks.generate.task import GenerateTask, Generation
from bert_tf.tokenization.words import IDEOGRAPHS, UNSPACED, compose

_log = get_logger(__name__)

_SCRIPTS = f"{UNSPACED}\u0f40-\u0fbc"  # Tibetan parts its syllables, but not with spaces.
_UNSPACED = regex.compile(rf"[[{_SCRIPTS}]--\p{{P}}]\p{{M}}*", regex.V1)
_WORD = regex.compile(
    rf"{_UNSPACED.pattern}|[\p{{L}}\p{{N}}][\w\p{{N}}--_--[{_SCRIPTS}]]*", regex.V1
)
_UNSPACED_SHARE, _CHINESE_SHARE = 0.2, 0.95
_ROUGE_KINDS = {"eval_rouge1": "rouge1", "eval_rouge2": "rouge2", "eval_rouge_l": "rougeL"}


class GenerateEvaluator(Evaluator[GenerateTask]):
    """Evaluates generated texts, ignoring case for a model that writes no capitals."""

    metric = "eval_chrf"  # Unlike BLEU, it is steady for short outputs and for poor ones.

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        texts = [result.text for result in predictions.results]
        targets = [example.targets for example in encoded.examples]
        evaluation = score_generations(texts, targets, self.task.tokenizer.do_lower_case)
        evaluation.scores["eval_loss"] = float(predictions.losses().mean())
        return dataclasses.replace(evaluation, warning=self._warning(predictions.results))

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes a line for each text, for scoring tools, and a CSV file for people."""
        lines = (" ".join(each.text.splitlines()) + "\n" for each in found.results)
        files.write_text(folder / "predictions.txt", "".join(lines))
        header = ("source", "prediction", "score", "truncated", "reached_max_length")
        rows = [
            (given.source, each.text, round(each.score, 4), each.truncated, each.reached_max_length)
            for given, each in zip(data.items, found.results, strict=True)
        ]
        path = folder / "predictions.csv"
        write_rows(path, data, header, enumerate(rows))
        _log.info("Wrote %d predictions to %s and predictions.txt.", len(rows), path)
        if warning := self._warning(found.results):
            _log.warning("%s", warning)

    def _warning(self, results: Sequence[Generation]) -> str | None:
        count = sum(result.reached_max_length for result in results)
        return self.task.cut_off_warning(count, len(results)) if count else None


class _Words:
    """A tokenizer for rouge-score, whose own keeps only ASCII. Unspaced scripts go by character."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def score_generations(
    outputs: Sequence[str], targets: Sequence[Sequence[str]], lowercase: bool
) -> Evaluation:
    """Computes BLEU, chrF and ROUGE, each from 0 to 100. An output may have several targets."""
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
    """Names the sacreBLEU tokenizer that suits the targets' script."""
    text = " ".join(targets)
    unspaced = len(_UNSPACED.findall(text))
    if unspaced <= _UNSPACED_SHARE * len(_WORD.findall(text)):
        return "13a"
    ideographs = len(regex.findall(f"[{IDEOGRAPHS}]", text))
    return "zh" if ideographs > _CHINESE_SHARE * unspaced else "char"
