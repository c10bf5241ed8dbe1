"""BLEU-4, ROUGE-L, CIDEr and METEOR, by the COCO caption evaluation (Chen et al. 2015)."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any, TypedDict, cast

import numpy as np

from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.splits import constant_caption
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.meteor import coco_module, meteor
from casmas_tf.kinds.kind import scores_record
from casmas_tf.kinds.records import Scores
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric

METRICS = {
    metric.name: metric
    for metric in (
        Metric("bleu4", "BLEU-4"),
        Metric("rouge_l", "ROUGE-L"),
        Metric("cider", "CIDEr", bounds=(0.0, 1000.0)),
        Metric("meteor", "METEOR"),
        Metric("mean", "Mean"),
        Metric(
            "rating",
            "rating",
            scale=1.0,
            bounds=(1.0, 5.0),
            digits=2,
            caution="The ratings are of each run's first seed. p does not allow for other raters.",
        ),
    )
}
REPORTED = ("bleu4", "rouge_l", "cider", "meteor", "mean")


class Variety(TypedDict):
    """How many different `captions` and `words` a model wrote, and how often the `commonest`."""

    captions: int
    words: int
    commonest: int


def caption_scores(test: Evaluation, clips: Sequence[Clip], training: Sequence[Clip]) -> Scores:
    """Sets the scores of the test `clips` beside those of the commonest `training` caption."""
    constant = constant_caption(training)
    cider = cider_by_clip([constant] * len(clips), [clip.captions for clip in clips]).mean()
    scores = scores_record("cider", test, constant, {"cider": float(cider)})
    return cast(Scores, {**scores, "variety": variety_of(test.examples["caption"])})


def variety_of(captions: Sequence[str]) -> Variety:
    """Tells whether a model says much the same about every clip.

    >>> variety_of(["a dog", "a dog", "a cat"])
    {'captions': 2, 'words': 3, 'commonest': 2}
    """
    counts = collections.Counter(tuple(caption_words(text)) for text in captions)
    words = {word for caption in counts for word in caption}
    return {"captions": len(counts), "words": len(words), "commonest": max(counts.values())}


def evaluate_captions(
    captions: Sequence[str], references: Sequence[Sequence[str]], **columns: list[Any]
) -> Evaluation:
    """Scores a caption for each clip. Without Java, METEOR is left out, also from `mean`.

    CIDEr weighs words by how many of these very clips have them, so give a whole split at once.
    """
    bleu, rouge = coco_module("bleu").Bleu(4), coco_module("rouge").Rouge()
    truths, answers = _as_words(references), _as_words([[caption] for caption in captions])
    by_clip = {
        "rouge_l": 100 * rouge.compute_score(truths, answers)[1],
        "cider": cider_by_clip(captions, references),
    }
    scores = {
        "bleu4": 100 * bleu.compute_score(truths, answers, verbose=0)[0][3],
        **{name: float(values.mean()) for name, values in by_clip.items()},
    }
    if (score := meteor(truths, answers)) is not None:
        scores["meteor"] = 100 * score
    intervals = {}
    for name, values in by_clip.items():
        low, high = bootstrap.mean_score(values[None]).interval
        intervals[name] = (max(low, 0.0), high)
    examples = {name: values.tolist() for name, values in by_clip.items()}
    return Evaluation(
        {**scores, "mean": statistics.fmean(scores.values())},
        intervals,
        {**columns, "caption": list(captions), **examples},
    )


def cider_by_clip(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    cider = coco_module("cider").Cider()
    answers = _as_words([[caption] for caption in captions])
    return 100 * cider.compute_score(_as_words(references), answers)[1]


def _as_words(texts: Sequence[Sequence[str]]) -> dict[int, list[str]]:
    """Tokenizes texts. That also removes line breaks and '|||', which would derail METEOR."""
    return {n: [" ".join(caption_words(text)) for text in own] for n, own in enumerate(texts)}
