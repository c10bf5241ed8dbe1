"""The validation examples by which a model search ranks and weighs members."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.data.sampling import sample_evenly
from casmas_tf.models.blending import Candidates

FEW_HELD_OUT = 300


class Validation:
    """Judges outputs, so that a trial's model need not be built again to try it in an ensemble.

    This class serves any objective whose outputs are [examples, outputs]. A kind overrides what it
    can do more exactly or more quickly. A `task` argument has the dataset, and any members.

    Attributes:
        most_examples: The sample has at most so many examples.
        kept_share: A trial goes on if it is among this share of the best, after as many epochs.
            Early losses usually say little about the final one, so only clear losers are stopped.
        look_ahead: An unfinished training is judged by its loss so many epochs on, extrapolated.
        rows: The sample's positions in the validation split.
        examples: How many examples the loss rests on, which tells how noisy it is.
        crossed: With few rows, the `Validation` of the training and validation rows together.
            Members that fit themselves are then cross-validated, and weighed by that.
    """

    most_examples, kept_share, look_ahead = 3000, 0.75, 0
    crossed: "Validation | None" = None

    def __init__(self, task: Any, rows: Sequence[int] | np.ndarray | None = None) -> None:
        self._task, self.examples = task, task.size("validation")
        evenly = sample_evenly(self.examples, self.most_examples)
        self.rows = np.asarray(evenly if rows is None else rows)

    @property
    def has_few_rows(self) -> bool:
        """Whether the rows are too few to tell a network's gain over an encoder from luck."""
        return self.crossed is not None

    def outputs(self, task: Any) -> np.ndarray:
        """Returns the outputs of the task's members for the sample."""
        return task.outputs("validation", self.rows)

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns a convex stand-in for the metric of some `outputs`, and its gradient."""
        with tf.GradientTape() as tape:
            tape.watch(values := tf.constant(outputs, tf.float32))
            loss = self._task.objective.loss(values, self._task.batch("validation", self.rows))
        return float(loss), tape.gradient(loss, values).numpy()

    def score(self, outputs: np.ndarray) -> float:
        """Returns the task's metric for some `outputs`."""
        objective, batch = self._task.objective, self._task.batch("validation", self.rows)
        reward = objective.reward(tf.constant(outputs, tf.float32), batch)
        return objective.metric.scale * float(reward)

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        """Returns what ranks and weighs several members by their `outputs`."""
        return Candidates(self.loss, outputs)

    def go_together(self, cell: str, other: str) -> bool:
        """Returns whether networks with these cells may be in one ensemble."""
        return True
