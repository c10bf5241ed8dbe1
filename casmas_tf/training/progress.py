"""Shows how far a training has come."""

import sys

import keras

from casmas_tf.bars import Bar

Logs = dict[str, float]
_BAR = "{desc:<10}{percentage:3.0f}%|{bar:12}| {elapsed}, {remaining} left{postfix}"


class Progress(keras.callbacks.Callback):
    """A bar on stderr with the time left, and the latest values of the logs named in `shown`."""

    def __init__(self, title: str, shown: tuple[str, ...] = ()) -> None:
        super().__init__()
        self._title, self._shown = title, shown
        self._bar: Bar | None = None
        self._started: set[str] = set()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self._bar is None:
            self._bar = Bar(
                desc=self._title,
                total=self.params["epochs"] * self.params["steps"],
                initial=self.model.position,
                bar_format=_BAR,
                smoothing=0,  # Phases differ in speed, so only the overall mean predicts.
                mininterval=0.2 if sys.stderr.isatty() else 10,
            )

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        assert self._bar is not None
        if self.model.phase.name not in self._started:
            # A phase's first step compiles, which says nothing about the time left.
            self._started.add(self.model.phase.name)
            self._bar.unpause()
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        assert self._bar is not None
        values = [
            f"{name.replace('_', ' ')} {logs[name]:.3g}" for name in self._shown if name in logs
        ]
        self._bar.set_postfix_str(", ".join(values), refresh=False)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.close()

    def close(self) -> None:
        """Ends the bar's line, so that an error's message gets one of its own."""
        if self._bar is not None:
            self._bar.close()
