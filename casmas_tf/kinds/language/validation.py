"""The passages by which a model search ranks language models."""

import math
from collections.abc import Sequence

import numpy as np

from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.language.corpus import passages_of
from casmas_tf.models.blending import Blend, Candidates
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation

_MOST_CHARACTERS = 120_000


class Passages(Validation):
    """A model's outputs are each passage's log-probability and its number of tokens."""

    most_examples = 1000  # In windows. It is about as much text as the sample has.
    # Cells with a long memory start slowly and end best. Extrapolated, early epochs rank them well.
    kept_share, look_ahead = 0.5, 2

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        passages = list(passages_of(task.data.splits["validation"]))
        count = math.ceil(len(passages) * _MOST_CHARACTERS / sum(map(len, passages)))
        self._sample = [passages[place] for place in sample_evenly(len(passages), count)]
        self.examples = sum(len(passage.split()) for passage in self._sample)

    def outputs(self, task: Task) -> np.ndarray:
        batches = list(task.objective.scores_of(task, self._sample))
        columns = ([one[name] for one in batches] for name in ("log_probability", "tokens"))
        return np.stack(list(map(np.concatenate, columns)), axis=1)

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        log_probability, tokens = outputs.sum(axis=0, dtype=np.float64)
        return float(-log_probability / tokens), np.zeros_like(outputs)

    def score(self, outputs: np.ndarray) -> float:
        return math.exp(min(self.loss(outputs)[0], 100))

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        return _Unblended(self.loss, outputs)

    def go_together(self, cell: str, other: str) -> bool:
        return False


class _Unblended(Candidates):
    def blend(self, chosen: Sequence[int]) -> Blend:
        (outputs,) = (self.outputs[place] for place in chosen)
        return Blend(np.ones(1), outputs, self._loss(outputs)[0])
