"""Perplexity. Passages are the examples that intervals and comparisons resample."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from casmas_tf.kinds.kind import scores_record
from casmas_tf.kinds.records import Scores
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric

PERPLEXITY = Metric("perplexity", "perplexity", higher_is_better=False, bounds=(1, 1e9))
"""Its scale of 100 makes rewards differ about as much as accuracies, which suits the controller."""
_BITS = Metric("bits", "bits a token", higher_is_better=False, scale=1, bounds=(0, 30), digits=3)
METRICS = {metric.name: metric for metric in (PERPLEXITY, _BITS)}


def parts_of(columns: Mapping[str, Any], metric: str) -> np.ndarray:
    """Returns each passage's part in the metric, as in `bootstrap.ratio_parts`."""
    nats = bootstrap.ratio_parts(-np.array(columns["log_probability"]), np.array(columns["tokens"]))
    if metric == _BITS.name:
        return nats / math.log(2)
    return np.exp(nats.mean()) * (1 + nats - nats.mean())


def evaluation_of(found: Iterable[Mapping[str, Any]]) -> Evaluation:
    """Takes batches of the outputs of the signature `score`, with a row for each passage."""
    batches = list(found)
    columns = {key: np.concatenate([one[key] for one in batches]).tolist() for key in batches[0]}
    scores, intervals = {}, {}
    for name, metric in METRICS.items():
        estimate = bootstrap.mean_score(parts_of(columns, name)[None], samples=2000)
        scores[name], intervals[name] = estimate.value, metric.clipped(estimate.interval)
    return Evaluation(scores, intervals, columns)


def language_scores(test: Evaluation) -> Scores:
    """The constant answer gives each token its frequency in the training text."""
    constant = {**test.examples, "log_probability": test.examples["unigram_log_probability"]}
    trivial = {name: float(parts_of(constant, name).mean()) for name in METRICS}
    return scores_record(PERPLEXITY.name, test, "", trivial)
