"""Fits a task's block on top of the linear weights of earlier tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize

from casmas_tf.kinds.text.linear import fitting, solver
from casmas_tf.kinds.text.linear.blocks import Block, ReadingPath
from casmas_tf.kinds.text.linear.features import GROUPS, OVERLAP_FIGURES
from casmas_tf.kinds.text.linear.model import Features, Items, LinearPath, Texts, figures_of

# The share of a constant answer's loss that earlier outputs must remove to be worth reading. A
# mapping that had to be learned, between classes of other names, is more often a coincidence.
_LEAST_GAIN_BY_NAME, _LEAST_LEARNED_GAIN = 0.02, 0.1
_AS_GOOD = 0.8
_SCALES = (0.25, 0.5, 1.0, 2.0)

_USUAL_IDF = 2.5
_SMOOTHING_ROWS = 4
_BASE_ROOM, _ROOM_BY_LABELS, _ROOM_BY_EARLIER, _MOST_ROOM = 0.5, 6.0, 6.0, 50.0
_CHARACTER_ROOM = 0.4  # A word has a dozen character n-grams, which all say much the same.
_KEPT_EFFECT = 0.98


class OutputMap(NamedTuple):
    """A `matrix` from an earlier task's outputs to a new task's, and the share of loss it saves."""

    matrix: np.ndarray
    gain: float


def outputs_of(path: LinearPath | ReadingPath, examples: fitting.Examples) -> np.ndarray:
    """Returns a row for each example, or in a choice for each alternative of each example."""
    found = []
    for texts, part in zip(examples.batches, examples.by_batch(), strict=True):
        outputs = path(texts).numpy().reshape(-1, len(part.targets), path.outputs)
        found.append(outputs.transpose(1, 0, 2).reshape(-1, path.outputs))
    return np.concatenate(found).astype(float)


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
    if named.gain > max(_LEAST_GAIN_BY_NAME, _AS_GOOD * learned.gain):
        return named
    return learned if learned.gain > _LEAST_LEARNED_GAIN else None


def best_shift(outputs: np.ndarray, moved: np.ndarray, examples: fitting.Examples) -> np.ndarray:
    """Returns the bias, equal for all `moved` outputs and else 0, that gives the least loss."""

    def loss(point: np.ndarray) -> float:
        shift, sharpness = point
        shifted = sharpness * (outputs + shift * moved)
        losses, _ = solver.losses(shifted, examples.targets, independent=examples.independent)
        return float(losses @ examples.weights + np.sum((point - [0, 1]) ** 2) / 2)

    return (optimize.minimize(loss, [0.0, 1.0]).x[0] * moved).astype(np.float32)


def inherited(earlier: LinearPath | ReadingPath, matrix: np.ndarray, columns: int) -> ReadingPath:
    """Returns the path that gives `earlier`'s outputs times `matrix`, ignoring any columns."""
    if isinstance(earlier, LinearPath):
        path = ReadingPath(earlier, [], outputs=matrix.shape[1], columns=columns)
        path.own["mix"].assign(matrix)
        return path
    path = ReadingPath(earlier.root, earlier.blocks, outputs=matrix.shape[1], columns=columns)
    values = {name: variable.numpy() @ matrix for name, variable in earlier.own.items()}
    overlap = values["figure_kernel"][: OVERLAP_FIGURES if earlier.root.is_pair else 0]
    values["figure_kernel"] = np.pad(overlap, [(0, columns), (0, 0)])
    for name, variable in path.own.items():
        variable.assign(values[name])
    return path


class Change(LinearPath):
    """A new block while it is fitted, before it is pruned.

    Its variable "idf" holds the scale of each feature. Under the solver's L2 penalty, a feature
    with twice the scale may change twice as far. So `set_room` decides where the block may differ
    from the earlier weights.
    """

    start: ReadingPath

    def items(self, texts: Texts) -> Items:
        return self.start.root.items(texts)

    def features_of(self, items: Items, columns: tf.Tensor | None) -> Features:
        places, scales = self._lookup(items.bag.keys, 0.0)
        values = items.normalised(items.frequencies) * scales
        return Features(items.bag.rows, places, values, figures_of(items, columns, self.columns))

    def set_room(self, start: ReadingPath, examples: fitting.Examples) -> None:
        """Gives room to features that are rare, lean towards a label, or mattered to earlier tasks.

        The leaning plays the part of the log-count ratio in NBSVM (Wang and Manning 2012).
        """
        self.start = start
        present = (fitting.features_of(self, examples)[0] != 0).astype(np.float32)
        targets = examples.targets.reshape(-1, self.outputs)
        self._rows = np.asarray(present.sum(axis=0)).ravel()
        sums = present.T @ (targets - targets.mean(axis=0))
        leaning = np.sum(sums**2, axis=1) / (self._rows + _SMOOTHING_ROWS) ** 2
        leaning = np.minimum(leaning / (targets.var(axis=0).sum() + 1e-9), 1)
        keys = self.variables["keys"].numpy()
        earlier = np.sum(_kernel_at(start, keys) ** 2, axis=1)
        room = _BASE_ROOM + _ROOM_BY_LABELS * leaning + _ROOM_BY_EARLIER * earlier
        room = np.minimum(room, _MOST_ROOM)
        if not self.is_pair:
            room *= np.where(keys % GROUPS == 1, _CHARACTER_ROOM, 1)
        self.variables["idf"].assign(self.variables["idf"] / _USUAL_IDF * np.sqrt(room))

    def as_path(self, *, is_softmax: bool) -> ReadingPath:
        """Prunes the rows that hardly move any output, and adds the rest to `start` as a block."""
        values = self.variables["kernel"].numpy() * self.variables["idf"].numpy()[:, None]
        effects = np.sum(values**2, axis=1) * self._rows
        ranked = np.argsort(-effects, kind="stable")
        count = np.searchsorted(np.cumsum(effects[ranked]), _KEPT_EFFECT * effects.sum()) + 1
        kept, mix = np.sort(ranked[:count]), np.eye(self.outputs)
        if is_softmax and self.outputs == 2:  # Only the difference of the two columns matters.
            values, mix = values[:, 1:] - values[:, :1], np.array([[-0.5, 0.5]])
        block = Block.of(self.variables["keys"].numpy()[kept], values[kept])
        start, sizes = self.start, {"outputs": self.outputs, "columns": self.columns}
        path = ReadingPath(start.root, [*start.blocks, block], **sizes)
        path.own["mix"].assign(np.vstack([start.own["mix"], mix]))
        for name in ("figure_kernel", "bias"):
            path.own[name].assign(start.own[name] + self.variables[name])
        return path


def _kernel_at(path: ReadingPath, keys: np.ndarray) -> np.ndarray:
    """Returns about what the path's root and blocks together give each key, [keys, outputs]."""
    root, mix = {n: v.numpy() for n, v in path.root.variables.items()}, path.own["mix"].numpy()
    of_root = root["kernel"] * root["idf"][:, None] / _USUAL_IDF
    parts: Sequence[tuple[np.ndarray, np.ndarray, Sequence[int]]] = [
        (root["keys"], of_root, range(path.root.outputs)),
        *((one.keys.numpy(), one.values.numpy(), path.mix_rows(one)) for one in path.blocks),
    ]
    kernel = np.zeros([len(keys), path.outputs])
    for known, values, rows in parts:
        _, here, there = np.intersect1d(keys, known, assume_unique=True, return_indices=True)
        kernel[here] += values[there] @ mix[rows]
    return kernel
