"""The baseline for answers from a list: take the answer that shares most words with its passage."""

import collections
import math

import numpy as np

from casmas_tf.cells.choice import WORD_OVERLAP
from casmas_tf.kinds.abilities import UntrainedBaseline
from casmas_tf.kinds.text.data.choices import content_stems
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.scoring import evaluate_outputs
from casmas_tf.metrics.evaluation import Evaluation


def word_overlap(data: TextData) -> UntrainedBaseline:
    """An answer's overlap is the share of its words in the first text. Rare words count most.

    Where each answer is judged alone, those with the most overlap count as right, as many of them
    as the training split would suggest.
    """
    train, target = data.splits["train"], data.target
    texts = {text for one in train for text in one.texts}
    counts = collections.Counter(stem for text in texts for stem in content_stems(text))

    def overlap(first: set[str], answer: str) -> float:
        stems = content_stems(answer)
        weights = {stem: math.log(1 + len(texts) / (counts[stem] + 1)) for stem in stems}
        shared = math.fsum(weight for stem, weight in weights.items() if stem in first)
        return shared / (math.fsum(weights.values()) or 1)

    def overlaps(split: str) -> np.ndarray:
        rows = data.splits[split]
        stems = {text: content_stems(text) for text in {row.first for row in rows}}
        return np.array([[overlap(stems[r.first], text) for text in r.texts[1:]] for r in rows])

    threshold = None
    if data.form != "choice":
        share = np.mean([one.label != target.positive for one in train])
        threshold = np.quantile(overlaps("train"), share) - 1e-9

    def evaluate(split: str) -> Evaluation:
        examples, scores = data.splits[split], overlaps(split)
        if threshold is not None:
            least = np.full_like(scores, threshold)
            scores = np.c_[least, scores] if target.positive_place else np.c_[scores, least]
        return evaluate_outputs(target, examples, scores)

    return UntrainedBaseline(WORD_OVERLAP, evaluate("validation"), evaluate("test"))
