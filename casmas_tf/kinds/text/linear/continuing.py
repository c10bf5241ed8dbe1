"""Fits a task's block on top of the linear weights of earlier tasks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize

from casmas_tf.kinds.text.linear import fitting, solver
from casmas_tf.kinds.text.linear.blocks import Block, ReadingPath
from casmas_tf.kinds.text.linear.features import OVERLAP_FIGURES
from casmas_tf.kinds.text.linear.model import Features, Items, LinearPath, Texts, figures_of

# What earlier outputs must explain of the new labels, to be read. Classes of the same name need a
# log-likelihood ratio. A learned mapping is more often a coincidence, and needs a share of loss.
_LEAST_EVIDENCE_BY_NAME, _LEAST_LEARNED_GAIN = 3.0, 0.1
_SURE_GAIN, _AS_GOOD = 0.5, 0.8
_SCALES = (0.25, 0.5, 1.0, 2.0)

_USUAL_IDF = 2.5
_SMOOTHING_ROWS = 2
_BASE_ROOM, _ROOM_BY_LABELS, _ROOM_BY_EARLIER = 0.5, 6.0, 6.0
_ROOM_FOR_SCORES = 0.25  # A squared error pulls harder than a cross-entropy.
_STIFFNESS = 0.7
_KEPT_ROWS = 0.5
_EMPHASIS_SPREAD = 0.3  # The standard deviation of its prior.


class OutputMap(NamedTuple):
    """A `matrix` from an earlier task's outputs to a new task's, and the share of loss it saves."""

    matrix: np.ndarray
    gain: float


def outputs_of(path: Callable[[Texts], Any], examples: fitting.Examples) -> np.ndarray:
    """Returns a row for each example, or in a choice for each alternative of each example."""
    found = []
    for texts, part in zip(examples.batches, examples.by_batch(), strict=True):
        outputs = np.array(path(texts), float)
        found.append(outputs[np.arange(len(outputs)).reshape(-1, len(part.targets)).T.ravel()])
    return np.concatenate(found)


def best_emphasis(path: ReadingPath, examples: fitting.Examples) -> np.ndarray:
    """Weighs the root and the blocks by how well each suits these examples. The mean stays 1."""
    parts = outputs_of(path.by_part, examples)
    plain, count = outputs_of(path, examples), parts.shape[1]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        changes, bias = point[:count] - point[:count].mean(), point[count:]
        outputs = (plain + np.einsum("p,rpo->ro", changes, parts) + bias).reshape(targets.shape)
        losses, errors = solver.losses(outputs, targets, independent=examples.independent)
        errors = (errors * examples.weights[:, None]).reshape(plain.shape)
        slopes, pulls = np.einsum("ro,rpo->p", errors, parts), point[:count] / _EMPHASIS_SPREAD**2
        value = losses @ examples.weights + pulls @ point[:count] / 2
        return value, np.r_[slopes - slopes.mean() + pulls, errors.sum(axis=0)]

    targets, start = examples.targets, np.zeros(count + path.outputs)
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x[:count]
    return 1 + found - found.mean()


def find_mapping(
    outputs: np.ndarray, by_name: np.ndarray, examples: fitting.Examples
) -> OutputMap | None:
    """Tests whether an earlier task's `outputs` for the new `examples` predict their labels.

    Args:
        by_name: The matrix that maps each earlier class to the new class of the same name.
    """
    ones = np.ones([len(outputs), 1], np.float32)

    def fitted(features: np.ndarray, matrix: np.ndarray) -> tuple[float, np.ndarray]:
        offsets = (outputs @ matrix).reshape(examples.targets.shape)
        problem = examples._replace(offsets=offsets).problem(features)
        kernel = problem.solve(1.0)
        return float(np.average(problem.losses(kernel)[0], weights=examples.weights)), kernel

    constant = fitted(ones, 0 * by_name)[0] + 1e-9
    losses = {scale: fitted(ones, scale * by_name)[0] for scale in _SCALES}
    scale = min(losses, key=losses.__getitem__)
    # A linear model is seldom as sure as it could be, but a larger scale would compound.
    named = OutputMap(min(scale, 1.0) * by_name, 1 - losses[scale] / constant)
    loss, kernel = fitted(np.c_[outputs, ones].astype(np.float32), 0 * by_name)
    loss += by_name.size / len(examples.targets)  # Akaike's correction for the fitted numbers.
    learned = OutputMap(kernel[:-1], 1 - loss / constant)
    evidence = len(examples.targets) * (constant - losses[scale])
    if evidence > _LEAST_EVIDENCE_BY_NAME and named.gain > _AS_GOOD * learned.gain:
        return named
    # Many outputs of any model say something of the words, and so of a few classes.
    spare_outputs = max(by_name.shape[0] / max(by_name.shape[1], 2), 1)
    least_gain = min(_LEAST_LEARNED_GAIN * spare_outputs**0.5, _SURE_GAIN)
    return learned if learned.gain > least_gain else None


def inherited(earlier: LinearPath | ReadingPath, matrix: np.ndarray, columns: int) -> ReadingPath:
    """Returns the path that gives `earlier`'s outputs times `matrix`, ignoring any columns.

    Its emphasis is even, since `earlier`'s suited only that task.
    """
    if isinstance(earlier, LinearPath):
        path = ReadingPath(earlier, [], outputs=matrix.shape[1], columns=columns)
        path.own["mix"].assign(matrix)
        return path
    path = ReadingPath(earlier.root, earlier.blocks, outputs=matrix.shape[1], columns=columns)
    values = {name: earlier.own[name].numpy() @ matrix for name in ("mix", "figure_kernel", "bias")}
    overlap = values["figure_kernel"][: OVERLAP_FIGURES if earlier.root.is_pair else 0]
    values["figure_kernel"] = np.pad(overlap, [(0, columns), (0, 0)])
    for name, own in values.items():
        path.own[name].assign(own)
    return path


class NewBlock(LinearPath):
    """A new block while it is fitted, before it is pruned.

    Its variable "idf" holds the scale of each feature. Under the solver's L2 penalty, a feature
    with twice the scale may change twice as far. So `set_room` decides where the block may differ
    from the earlier weights.
    """

    start: ReadingPath
    # The room does the rest. Choosing by a small validation split would only add noise.
    inverse_penalties: Sequence[float] = (0.75,)

    def items(self, texts: Texts) -> Items:
        return self.start.root.items(texts)

    def features_of(self, items: Items, columns: tf.Tensor | None) -> Features:
        places, scales = self._lookup(items.bag.keys, 0.0)
        values = items.normalised(items.frequencies) * scales
        return Features(items.bag.rows, places, values, figures_of(items, columns, self.columns))

    def set_room(self, start: ReadingPath, examples: fitting.Examples) -> None:
        """Gives room to features that are rare, lean towards a label, or mattered to earlier tasks.

        The leaning plays the part of the log-count ratio in NBSVM (Wang and Manning 2012).
        Features that earlier tasks have seen often lose room, as in a diagonal Laplace
        approximation. So the change stays out of earlier blocks' way.
        """
        self.start, idf = start, self.variables["idf"].numpy()
        features = fitting.features_of(self, examples)[0]
        self._squares = np.asarray(features.power(2).sum(axis=0)).ravel() / idf**2
        present = (features != 0).astype(np.float32)
        self._rows = np.asarray(present.sum(axis=0)).ravel()
        targets = examples.targets.reshape(-1, self.outputs)
        sums = present.T @ (targets - targets.mean(axis=0))
        leaning = np.sum(sums**2, axis=1) / (self._rows + _SMOOTHING_ROWS) ** 2
        leaning = np.minimum(leaning / (targets.var(axis=0).sum() + 1e-9), 1)

        keys = self.variables["keys"].numpy()
        kernel, stiffness = _earlier_at(start, keys)
        room = _BASE_ROOM + _ROOM_BY_LABELS * leaning + _ROOM_BY_EARLIER * np.sum(kernel**2, axis=1)
        room *= (idf / _USUAL_IDF) ** 2
        room /= 1 + _STIFFNESS * stiffness * room
        if examples.targets.shape[1] == 1:
            room *= _ROOM_FOR_SCORES
        self.variables["idf"].assign(np.sqrt(room))

    def as_path(self, *, is_softmax: bool) -> ReadingPath:
        """Prunes the rows that move the outputs least, and adds the rest to `start` as a block."""
        values = self.variables["kernel"].numpy() * self.variables["idf"].numpy()[:, None]
        effects = np.sum(values**2, axis=1) * self._rows
        count = max(int(_KEPT_ROWS * np.count_nonzero(effects)), 1)
        kept, mix = np.sort(np.argsort(-effects, kind="stable")[:count]), np.eye(self.outputs)
        if is_softmax and self.outputs == 2:  # Only the difference of the two columns matters.
            values, mix = values[:, 1:] - values[:, :1], np.array([[-0.5, 0.5]])
        block = Block.of(self.variables["keys"].numpy()[kept], values[kept], self._squares[kept])
        start, sizes = self.start, {"outputs": self.outputs, "columns": self.columns}
        path = ReadingPath(start.root, [*start.blocks, block], **sizes)
        path.own["mix"].assign(np.vstack([start.own["mix"], mix]))
        path.own["emphasis"].assign(np.r_[start.own["emphasis"], 1])
        for name in ("figure_kernel", "bias"):
            path.own[name].assign(start.own[name] + self.variables[name])
        return path


def _earlier_at(path: ReadingPath, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns about what the root and the blocks together give each key, and their stiffness."""
    root, mix = {n: v.numpy() for n, v in path.root.variables.items()}, path.scaled_mix().numpy()
    kernel, stiffness = np.zeros([len(keys), path.outputs]), np.zeros(len(keys))

    def shared_with(known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.intersect1d(keys, known, assume_unique=True, return_indices=True)[1:]

    here, there = shared_with(root["keys"])
    of_root = root["kernel"][there] * root["idf"][there, None] / _USUAL_IDF
    kernel[here] = of_root @ mix[: path.root.outputs]
    for part, block in enumerate(path.blocks, start=1):
        here, there = shared_with(block.keys.numpy())
        kernel[here] += block.values.numpy()[there] @ mix[path.mix_rows(part)]
        stiffness[here] += block.stiffness.numpy()[there]
    return kernel, stiffness
