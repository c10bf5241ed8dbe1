"""How a model search ranks and weighs captioners by their validation outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from casmas_tf.models.blending import Blend, Candidates, Loss

_LEAST_WEIGHT = 0.005
"""A member with a weight of 0 is not exported, but its candidate captions are still useful."""


class Outputs(NamedTuple):
    """What `validation_outputs` has in the row of each clip.

    Attributes:
        losses: The cross-entropy for each word of the references, [clips, 1].
        expected, captions: As in `Opinion`, with each clip's captions end to end.
    """

    losses: np.ndarray
    expected: np.ndarray
    captions: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, grams: int) -> "Outputs":
        return cls(*np.split(rows, [1, 1 + grams], axis=1))

    def rows(self) -> np.ndarray:
        return np.concatenate(self, axis=1, dtype=np.float32)


class CaptionCandidates(Candidates):
    """Networks are ranked by the likelihood of all references, which is far quieter than CIDEr.

    A blend has the loss of its best member. Its weights are those whose expected n-gram vectors
    come closest to the `true` ones, [clips, grams], by least squares.

    Args:
        references: How many references the clips have together.
    """

    def __init__(
        self, loss: Loss, outputs: Sequence[np.ndarray], true: np.ndarray, references: int
    ) -> None:
        super().__init__(loss, outputs)
        self._true, self.examples = true, references

    def blend(self, chosen: Sequence[int]) -> Blend:
        members = [Outputs.of_rows(self.outputs[place], self._true.shape[1]) for place in chosen]
        expected = np.stack([one.expected.ravel() for one in members], axis=1, dtype=float)
        weights = np.maximum(optimize.nnls(expected, self._true.ravel())[0], _LEAST_WEIGHT)
        rows = Outputs(
            min((one.losses for one in members), key=np.mean),
            (expected @ weights).reshape(self._true.shape),
            np.concatenate([one.captions for one in members], axis=1),
        ).rows()
        return Blend(weights, rows, self._loss(rows)[0])
