"""What a run shows in TensorBoard."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tensorboard.plugins.hparams import summary_v2 as hparams

from casmas_tf import cluster
from casmas_tf.cells.architecture import picks_of, to_spec
from casmas_tf.cells.drawing import cell_figure
from casmas_tf.cells.spec import CellSpec
from casmas_tf.files import cannot_write
from casmas_tf.reports.plots import choices_figure
from casmas_tf.search.strategy import Strategy

_CELLS_FOR_PROBABILITIES = 1000


class Board:
    """Writes one run in TensorBoard's list. Among several workers, only the chief writes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, tf.summary.create_noop_writer()
        if cluster.is_chief():
            with self._writing():
                self._writer = tf.summary.create_file_writer(str(folder))

    def scalars(self, values: dict[str, float], step: int) -> None:
        with self._writing(step):
            for name, value in values.items():
                if math.isfinite(value):
                    tf.summary.scalar(name, value)

    def figure(self, name: str, figure: Figure, step: int) -> None:
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        with self._writing(step):
            tf.summary.image(name, np.asarray(canvas.buffer_rgba())[None])

    def cell(self, name: str, spec: CellSpec, step: int) -> None:
        self.figure(name, cell_figure(spec), step)
        self.text(f"{name}_spec", f"`{spec}`", step)

    def text(self, name: str, markdown: str, step: int) -> None:
        with self._writing(step):
            tf.summary.text(name, markdown)

    def hparams(self, values: dict[str, Any], identity: str) -> None:
        """Without an `identity`, TensorBoard would merge the rows that have equal values."""
        with self._writing():
            hparams.hparams(values, trial_id=identity)

    def flush(self) -> None:
        with self._writing():
            self._writer.flush()

    @contextlib.contextmanager
    def _writing(self, step: int | None = None) -> Iterator[None]:
        try:
            with self._writer.as_default(step):
                yield
        except tf.errors.OpError as error:
            raise cannot_write(self._folder, error.message) from None


class LogScalars(keras.callbacks.Callback):
    """Writes the logs of every step under `steps/`, and those of every epoch under `group`.

    List it after the callbacks that add to the logs.
    """

    def __init__(self, board: Board, group: str) -> None:
        super().__init__()
        self._board, self._group = board, group

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        named = {f"steps/{name}": value for name, value in logs.items()}
        self._board.scalars(named, self.model.position)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        named = {f"{self._group}/{name}": value for name, value in logs.items()}
        self._board.scalars(named, epoch + 1)
        self._board.flush()


class LogController(keras.callbacks.Callback):
    """Writes each round's choice probabilities, and the strategy's most promising cell."""

    def __init__(self, board: Board, strategy: Strategy) -> None:
        super().__init__()
        self._board, self._strategy = board, strategy

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seed, space = tf.constant([0, 0]), self._strategy.space
        picks = picks_of(space, self._strategy.sample(seed, count=_CELLS_FOR_PROBABILITIES)).numpy()
        shares = [
            np.eye(size)[own].mean(axis=0) for size, own in zip(space.sizes, picks.T, strict=True)
        ]
        scalars = {}
        for choice, own in zip(space.choices, shares, strict=True):
            for option, share in zip(choice.options, own, strict=True):
                label = option if isinstance(option, str) else f"{choice.name}_{option}"
                scalars[f"controller_{choice.part}/{label}"] = share
        self._board.scalars(scalars, epoch + 1)
        self._board.figure("controller/choices", choices_figure(space, shares), epoch + 1)
        likeliest = to_spec(self._strategy.finalists(seed, count=_CELLS_FOR_PROBABILITIES)[0])
        self._board.cell("controller/likeliest_cell", likeliest, epoch + 1)
