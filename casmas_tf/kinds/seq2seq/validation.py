"""How a model search ranks and joins networks that write."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import special

from casmas_tf.cells.choice import member_type
from casmas_tf.cells.member_types import NETWORK
from casmas_tf.kinds.seq2seq import scoring
from casmas_tf.models.blending import Blend, Candidates
from casmas_tf.models.objective import Batch
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation


class PairValidation(Validation):
    """Networks are ranked by the likelihood of the targets, which is quieter than the metric.

    A row's outputs are its target's loss, and the greedy answer's score and `statistics`.
    """

    most_examples = 500

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        pairs = task.data.splits["validation"]
        self.rows = np.array(sorted(self.rows, key=lambda row: len(pairs[row].source)))
        self._pairs = [pairs[row] for row in self.rows]

    def outputs(self, task: Task) -> np.ndarray:
        read, targets = task.examples["validation"].inputs, task.targets["validation"]
        (member,) = task.used
        losses = task.traced(
            "losses",
            lambda rows: member.losses(Batch(read(rows), targets(rows)))(),
            tf.TensorSpec([None], tf.int64),
        )
        # Batches of the training's size need no further compiling.
        size = min(int(member.choices.get("batch_size", 64)), task.size("train"))
        batches = np.pad(self.rows, [0, -len(self.rows) % size], "edge").reshape([-1, size])
        found = np.concatenate([losses(rows) for rows in batches])[: len(self.rows)]
        texts, scores, _ = task.objective.answers(task, self._pairs, 1)
        counts = scoring.statistics(task.metric, self._pairs, [row[0] for row in texts])
        return np.column_stack([found, scores, counts])

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        length = self._task.description["mean_lengths"][1]
        return float(outputs[:, 0].mean()) / length, np.zeros_like(outputs)

    def score(self, outputs: np.ndarray) -> float:
        return scoring.score_of(self._task.metric, outputs[:, 2:].sum(axis=0))

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        return _Mixtures(self.loss, outputs)

    def go_together(self, cell: str, other: str) -> bool:
        """Only decoders that write the same symbols one by one can share a beam."""
        return member_type(cell) is member_type(other) is NETWORK


class _Mixtures(Candidates):
    """Estimates an ensemble by its members' mean probability, and the answer of the surest one."""

    def blend(self, chosen: Sequence[int]) -> Blend:
        each = np.stack([self.outputs[place] for place in chosen])
        outputs = each[each[:, :, 1].argmax(axis=0), np.arange(each.shape[1])]
        outputs[:, 0] = np.log(len(each)) - special.logsumexp(-each[:, :, 0], axis=0)
        return Blend(np.full(len(each), 1 / len(each)), outputs, self._loss(outputs)[0])
