"""The one training loop."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from casmas_tf import interrupts
from casmas_tf.tracing import lightly_optimized
from casmas_tf.training.progress import Progress
from casmas_tf.training.steps import GraphStep, Step


@dataclasses.dataclass(frozen=True)
class Phase:
    """A part of each epoch that calls `step` `steps` times.

    `step` receives the number of times that it has been called before.
    """

    name: str
    steps: int
    step: Step


class Loop:
    """Runs its phases in order in every epoch, and calls Keras callbacks as `model.fit` does.

    A callback sees the loop as `self.model`. An epoch's logs are the means of its steps' logs, and
    `history` also keeps what callbacks add to them. The loop's state can be saved just before a
    batch or after training has ended, and a restored loop continues from there.

    Args:
        steps_per_call: So many steps run in the graph before Python waits for their logs.
            `on_train_batch_begin` then comes once, and `on_train_batch_end` for each of them. A
            callback that must see the weights after a batch says so in `acts_after(batch)`.

    Attributes:
        position: The number of steps done, over all phases and epochs.
        phase: The phase now running.
    """

    def __init__(self, phases: Sequence[Phase], *, epochs: int, steps_per_call: int = 1) -> None:
        self.phases, self.epochs, self.steps_per_call = phases, epochs, steps_per_call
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
        with interrupts.deferred(), contextlib.ExitStack() as stack:
            for bar in (one for one in callbacks if isinstance(one, Progress)):
                stack.callback(bar.close)
            listeners.on_train_begin()
            while len(self.history) < self.epochs and not self.stop_training:
                self._run_epoch(len(self.history), listeners)
            listeners.on_train_end(self.history[-1] if self.history else {})

    def _run_epoch(self, epoch: int, listeners: keras.callbacks.CallbackList) -> None:
        listeners.on_epoch_begin(epoch)
        schedule = [(phase, index) for phase in self.phases for index in range(phase.steps)]
        while (first := self.position - epoch * self.epoch_steps) < self.epoch_steps:
            self.phase, index = schedule[first]
            listeners.on_train_batch_begin(first)
            count = _unwatched(first, min(self.steps_per_call, self.phase.steps - index), listeners)
            for batch, logs in enumerate(
                self._call(epoch * self.phase.steps + index, count), first
            ):
                self.position += 1
                listeners.on_train_batch_end(batch, logs)
            if self.stop_training:
                return
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._sums = {}
        listeners.on_epoch_end(epoch, means)

    def _call(self, number: int, count: int) -> list[dict[str, float]]:
        step, first = self.phase.step, tf.constant(number, tf.int64)
        if self.steps_per_call == 1 or not isinstance(step, GraphStep):
            return [{name: float(value) for name, value in step(first).items()}]
        with lightly_optimized():
            columns = step.several(first, tf.constant(count))
        rows = zip(*(values.numpy().tolist() for values in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _add_up(self, logs: dict[str, float]) -> None:
        for name, value in logs.items():
            if math.isfinite(value):
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = [total + value, count + 1]

    def get_state(self) -> dict[str, Any]:
        return {"position": self.position, "history": self.history, "sums": self._sums}

    def set_state(self, state: dict[str, Any]) -> None:
        self.position, self.history, self._sums = state["position"], state["history"], state["sums"]


def _unwatched(first: int, most: int, listeners: keras.callbacks.CallbackList) -> int:
    """Returns how many batches can run before a callback has to act."""
    watchers = [one.acts_after for one in listeners.callbacks if hasattr(one, "acts_after")]
    counts = (n for n in range(1, most) if any(acts(first + n - 1) for acts in watchers))
    return next(counts, most)
