"""The one training loop."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from casmas_tf.training.steps import Step


@dataclasses.dataclass(frozen=True)
class Phase:
    """So many `steps` in every epoch. `step` is given the number of times it has run before."""

    name: str
    steps: int
    step: Step


class Loop:
    """Runs its phases in turn in every epoch, and tells Keras callbacks as `model.fit` does.

    To a callback the loop is `self.model`. An epoch's logs are the means of its steps' logs. What
    callbacks add to either is kept in `history`. The loop can be stored when a batch is about
    to begin and when training has ended; restored, it goes on from there.

    Attributes:
        position: The number of steps done, over all phases and epochs.
        phase: The phase now running.
    """

    def __init__(self, phases: Sequence[Phase], *, epochs: int) -> None:
        self.phases, self.epochs = phases, epochs
        self.phase = phases[0]
        self.position = 0
        self.history: list[dict[str, float]] = []
        self.stop_training = False
        self._sums: dict[str, list[float]] = {}

    @property
    def epoch_steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    def run(self, callbacks: Sequence[keras.callbacks.Callback] = ()) -> None:
        recorder = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: self._add_up(logs),
            on_epoch_end=lambda _, logs: self.history.append(logs),
        )
        listeners = keras.callbacks.CallbackList(
            [*callbacks, recorder], model=self, epochs=self.epochs, steps=self.epoch_steps
        )
        listeners.on_train_begin()
        while len(self.history) < self.epochs and not self.stop_training:
            self._run_epoch(len(self.history), listeners)
        listeners.on_train_end(self.history[-1] if self.history else {})

    def _run_epoch(self, epoch: int, listeners: keras.callbacks.CallbackList) -> None:
        listeners.on_epoch_begin(epoch)
        schedule = [(phase, index) for phase in self.phases for index in range(phase.steps)]
        for batch in range(self.position - epoch * self.epoch_steps, self.epoch_steps):
            self.phase, index = schedule[batch]
            listeners.on_train_batch_begin(batch)
            results = self.phase.step(tf.constant(epoch * self.phase.steps + index, tf.int64))
            logs = {name: float(value) for name, value in results.items()}
            self.position += 1
            listeners.on_train_batch_end(batch, logs)
            if self.stop_training:
                return
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._sums = {}
        listeners.on_epoch_end(epoch, means)

    def _add_up(self, logs: dict[str, float]) -> None:
        for name, value in logs.items():
            if math.isfinite(value):
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = [total + value, count + 1]

    def get_state(self) -> dict[str, Any]:
        return {"position": self.position, "history": self.history, "sums": self._sums}

    def set_state(self, state: dict[str, Any]) -> None:
        self.position, self.history, self._sums = state["position"], state["history"], state["sums"]
