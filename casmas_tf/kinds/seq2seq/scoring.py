"""Exact match, the character error rate, and sacrebleu's BLEU and chrF."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from casmas_tf.kinds.kind import scores_record
from casmas_tf.kinds.records import Scores
from casmas_tf.kinds.seq2seq.data import Pair, PairData
from casmas_tf.kinds.seq2seq.units import are_unspaced
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.intervals import wilson_interval
from casmas_tf.metrics.metric import EXACT_MATCH, Metric

BLEU, LOWERCASED = Metric("bleu", "BLEU"), Metric("bleu_lowercased", "lower-cased BLEU")
CER = Metric("cer", "character error rate", higher_is_better=False, bounds=(0.0, 1e6))
CHRF = Metric("chrf", "chrF")
METRICS = {metric.name: metric for metric in (EXACT_MATCH, CER, BLEU, LOWERCASED, CHRF)}
_RESAMPLES = 2000

_composed = functools.partial(unicodedata.normalize, "NFC")


def main_metric(data: PairData) -> Metric:
    return BLEU if data.has_sentences else EXACT_MATCH


def is_right(answer: str, pair: Pair) -> bool:
    return _composed(answer) == _composed(pair.target)


def statistics(metric: Metric, pairs: Sequence[Pair], answers: Sequence[str]) -> np.ndarray:
    """Returns counts for each row, whose sums `score_of` takes."""
    from rapidfuzz.distance import Levenshtein

    answers, targets = list(map(_composed, answers)), [_composed(pair.target) for pair in pairs]
    both = zip(answers, targets, strict=True)
    if metric is EXACT_MATCH:
        return np.array([[answer == target, 1] for answer, target in both])
    if metric is CER:
        return np.array([[Levenshtein.distance(*two), len(two[1])] for two in both])
    scorer = _scorer(metric, is_unspaced=are_unspaced(targets))
    return np.array(scorer._extract_corpus_statistics(answers, [targets]))


def score_of(metric: Metric, sums: np.ndarray) -> float:
    if metric in (EXACT_MATCH, CER):
        return 100 * float(sums[0] / max(sums[1], 1))
    return float(_scorer(metric)._compute_score_from_stats(sums.astype(int).tolist()).score)


def evaluation_of(
    pairs: Sequence[Pair], answers: Sequence[str], confidences: Sequence[float]
) -> Evaluation:
    """A row's part in a metric is its jackknife value, so that the mean is the corpus's score."""
    scores, intervals, columns = {}, {}, dict[str, list[Any]]()
    for name, metric in METRICS.items():
        counts = statistics(metric, pairs, answers)
        scores[name] = score_of(metric, sums := counts.sum(axis=0))
        without = np.array([score_of(metric, sums - row) for row in counts])
        parts = scores[name] + (len(pairs) - 1) * (without.mean() - without)
        interval = bootstrap.mean_score(parts[None], samples=_RESAMPLES).interval
        if metric.is_proportion:
            interval = wilson_interval(*map(int, sums))
        intervals[name], columns[name] = metric.clipped(interval), parts.round(6).tolist()
    columns |= {"predicted": list(answers), "confidence": list(confidences)}
    return Evaluation(scores, intervals, columns)


def pair_scores(metric: str, pairs: Sequence[Pair], test: Evaluation) -> Scores:
    """Sets the scores beside those of copying each source."""
    copies = [pair.source for pair in pairs]
    sums = {name: statistics(one, pairs, copies).sum(axis=0) for name, one in METRICS.items()}
    return scores_record(metric, test, "", {n: score_of(METRICS[n], sums[n]) for n in sums})


@functools.cache
def _scorer(metric: Metric, *, is_unspaced: bool = False) -> Any:
    """These are sacrebleu's defaults, except that text without spaces counts by character."""
    import sacrebleu

    if metric is CHRF:
        return sacrebleu.CHRF()
    tokenize = "char" if is_unspaced else "13a"
    return sacrebleu.BLEU(lowercase=metric is LOWERCASED, force=True, tokenize=tokenize)
