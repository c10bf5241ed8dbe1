"""BLEU-4, ROUGE-L, CIDEr and METEOR, by the COCO caption evaluation (Chen et al. 2015)."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.meteor import meteor
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation


def evaluate_captions(
    captions: Sequence[str], references: Sequence[Sequence[str]], **columns: list[Any]
) -> Evaluation:
    """Scores a caption for each clip. Without Java there is no METEOR, in `mean` either.

    CIDEr weighs words by how many of these very clips have them, so give a whole split at once.
    """
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    truths, answers = _as_words(references), _as_words([[caption] for caption in captions])
    by_clip = {
        "rouge_l": 100 * Rouge().compute_score(truths, answers)[1],
        "cider": cider_by_clip(captions, references),
    }
    scores = {
        "bleu4": 100 * Bleu(4).compute_score(truths, answers, verbose=0)[0][3],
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
    from pycocoevalcap.cider.cider import Cider

    answers = _as_words([[caption] for caption in captions])
    return 100 * Cider().compute_score(_as_words(references), answers)[1]


def _as_words(texts: Sequence[Sequence[str]]) -> dict[int, list[str]]:
    """Nothing is left that would derail METEOR, which reads lines with '|||' between texts."""
    return {n: [" ".join(caption_words(text)) for text in own] for n, own in enumerate(texts)}
