"""Choosing the final cell."""

import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture, to_spec
from casmas_tf.cells.spec import CellSpec
from casmas_tf.search.controller import Controller
from casmas_tf.tasks.task import Task
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.steps import Logs, step_seed


class Derivation:
    """Samples cells, and has a `loop` that scores each distinct one on all of validation."""

    def __init__(self, task: Task, controller: Controller, *, samples: int, seed: int) -> None:
        self._task = task
        sample = controller(step_seed(seed, "derive", 0), count=samples)
        likeliest_first = tf.argsort(sample.log_probability, direction="DESCENDING", stable=True)
        architectures = tf.gather(sample.architectures, likeliest_first)
        self.cells = list(dict.fromkeys(map(to_spec, architectures)))
        self.scores = tf.Variable(tf.zeros([len(self.cells)], tf.float64), trainable=False)
        self.loop = Loop([Phase("derive", len(self.cells), self._score)], epochs=1)

    def ranking(self) -> list[tuple[CellSpec, float]]:
        """The best cell first. Of equals, the one that the controller finds likelier."""
        scored = zip(self.cells, self.scores.numpy().tolist(), strict=True)
        return sorted(scored, key=lambda entry: -entry[1])

    def _score(self, number: tf.Tensor) -> Logs:
        evaluation = self._task.evaluate("validation", to_architecture(self.cells[int(number)]))
        self.scores[int(number)].assign(evaluation.scores[self._task.metric])
        return {}
