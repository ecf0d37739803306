"""BLEU and chrF from sacreBLEU, and ROUGE from rouge-score, all from 0 to 100."""

import itertools
import re
import statistics
from collections.abc import Sequence

from bert_tf.text.words import IDEOGRAPHS
from bert_tf.training.evaluation import Evaluation

_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
_WORD = re.compile(f"[{IDEOGRAPHS}]|[^\\W_{IDEOGRAPHS}]+")
_CHINESE_SHARE = 0.2
_ROUGE_KINDS = {"eval_rouge1": "rouge1", "eval_rouge2": "rouge2", "eval_rouge_l": "rougeL"}


class _Words:
    """rouge-score's own tokenizer keeps only a to z and digits."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def score(outputs: Sequence[str], targets: Sequence[Sequence[str]], lowercase: bool) -> Evaluation:
    """Each output may have several targets. `lowercase` is for a model that writes no capitals."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import BLEU, CHRF

    whole = "".join(itertools.chain.from_iterable(targets))
    is_chinese = len(_IDEOGRAPH.findall(whole)) > _CHINESE_SHARE * len(whole)
    metrics = {
        "eval_bleu": BLEU(lowercase, force=True, tokenize="zh" if is_chinese else "13a"),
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
