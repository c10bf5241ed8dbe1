"""How the score grows with the number of labels, and what twice as many would probably give.

Searching again on parts of the rows would take minutes. So the curve is that of a quick stand-in:
kernel ridge regression on the linear path's features, and on the frozen encoder's vectors if the
run has one. Errors tend to fall by a power law (Hestness et al. 2017), so the forecast lets the
model's errors fall by the same factor as the stand-in's did in its last doublings.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import linalg

from casmas_tf.cells.member_types import FROZEN_HEAD
from casmas_tf.data.suggestions import TYPICAL, UNCERTAIN
from casmas_tf.kinds.records import ExampleResults
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.review.plain_linear import plain_problem
from casmas_tf.kinds.text.review.record import LearningCurve
from casmas_tf.kinds.text.scoring import example_parts
from casmas_tf.models.task import Task

_MOST_LEARNED, _MOST_TESTED, _FEWEST = 3200, 800, 40
_PARTS = (8, 4, 2, 1)
_PENALTY, _SHARPNESS = 0.2, 0.7
_STEEPEST = -0.5  # The curve is steeper only while whole classes are missing.


def learning_curve(task: Task, results: ExampleResults) -> LearningCurve | None:
    """Returns None for too few rows, for choices, and for one that has learned from other rows."""
    data, target = task.data, task.data.target
    if "backbone" in task.description and any("reads" in one.choices for one in task.used):
        return None
    rows = {"train": _sample(data.splits["train"], _MOST_LEARNED)}
    if data.addition or data.form == "choice" or (size := len(rows["train"])) < _FEWEST:
        return None
    rows["test"] = _sample(data.splits["test"], _MOST_TESTED)
    examples = [data.splits[split][row] for split, own in rows.items() for row in own]
    problem = plain_problem(task, rows)
    kernel = _gaussian((problem.features @ problem.features.T).toarray())
    if "backbone" in task.description:
        vectors = _frozen_features(task, rows)
        kernel += _gaussian(vectors @ vectors.T)
    # Suggested rows are harder than most, so they are learned but not scored.
    scored = np.array([one.suggested_as not in (TYPICAL, UNCERTAIN) for one in examples])
    scored[size:] = True
    points = []
    for count in _PARTS:
        subsets = np.array_split(np.arange(size), count)
        outputs = (_held_out(kernel, problem.targets, subset)[scored] for subset in subsets)
        score = np.mean([_score(target, own, problem.targets[scored]) for own in outputs])
        points.append([size // count, round(float(score), 2)])
    sizes, scores = np.transpose(points[1:])
    slope = np.polyfit(np.log2(sizes), np.log2(np.maximum(100 - scores, 0.5)), 1)[0]
    metric = "accuracy" if target.classes else "pearson"
    own_score = example_parts(target, metric, results["test"]).mean()
    factor = 2 ** np.clip(slope, _STEEPEST, 0)
    return {
        "metric": metric,
        "points": points,
        "rows": len(data.splits["train"]),
        "score": round(float(own_score), 2),
        "doubled": round(float(100 - factor * (100 - own_score)), 2),
    }


def _sample(examples: Sequence[Example], most: int) -> np.ndarray:
    """A repeated text would give away its own label, so each is taken once."""
    order = shuffled(len(examples))[: 2 * most]
    return np.array([*{examples[row].content: row for row in order}.values()][:most])


def _frozen_features(task: Task, rows: dict[str, np.ndarray]) -> np.ndarray:
    (head,) = task.with_members([{"cell": FROZEN_HEAD.name, "choices": {}, "weight": 1.0}]).members
    parts = []
    for split, own in rows.items():
        task.examples[split].encode(own)
        parts.append(head.compared(task.examples[split].inputs(tf.constant(own))).numpy())
    return np.concatenate(parts)


def _gaussian(products: np.ndarray) -> np.ndarray:
    """Turns the rows' dot products into a Gaussian kernel whose width suits their distances."""
    squares = np.diag(products).copy()
    products -= squares / 2
    products -= squares[:, None] / 2
    products *= _SHARPNESS / max(-products.mean(), 1e-6)
    return np.exp(products, out=products)


def _held_out(kernel: np.ndarray, targets: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Answers all rows from a fit to the subset. Its own rows are each left out, in closed form."""
    gram = kernel[np.ix_(subset, subset)] + 1  # The constant gives the fit a bias.
    gram[np.diag_indices_from(gram)] += _PENALTY
    inverse = linalg.inv(gram, overwrite_a=True)
    weights = inverse @ targets[subset].astype(np.float32)
    outputs = kernel[:, subset] @ weights + weights.sum(axis=0)
    outputs[subset] = targets[subset] - weights / np.diag(inverse)[:, None]
    return outputs


def _score(target: Target, outputs: np.ndarray, targets: np.ndarray) -> float:
    if not target.classes:
        varies = outputs.std() > 0 and targets.std() > 0
        return 100 * np.corrcoef(outputs[:, 0], targets[:, 0])[0, 1] if varies else 0.0
    if target.is_multi_label:
        return 100 * np.mean(((outputs > 0.5) == targets).all(axis=1))
    return 100 * np.mean(outputs.argmax(axis=1) == targets.argmax(axis=1))
