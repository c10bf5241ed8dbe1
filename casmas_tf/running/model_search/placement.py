"""Lets a strategy choose where a task's change to the encoder goes, and how large it is.

The change starts with the same rank at every kernel, and these are the shared weights. Part of the
way through its training, the strategy picks a rank for each kernel, and the rest is dropped.
"""

import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.backbone.changes import NewChange
from casmas_tf.backbone.record import Ranks
from casmas_tf.search.enas import build_strategy
from casmas_tf.settings.search import CellSearchSettings
from casmas_tf.spaces.search_space import Choice, SearchSpace
from casmas_tf.training.steps import step_seed

_SHARE_OF_STEPS = 0.3
_UPDATES, _SAMPLES_AN_UPDATE, _FINALISTS = 120, 32, 256
_CONTROLLER_RATE = 0.02
# The reward is in shares of what the whole change saves. These are the prices of using all the
# room, of a product at every kernel, and of exceeding the room by as much again.
_PRICE_OF_WEIGHTS, _PRICE_OF_KERNELS, _PRICE_OF_EXCESS = 0.1, 0.05, 2.0


class Placement(keras.callbacks.Callback):
    """Acts once. The `gates` that it sets are part of the training's checkpoint.

    Args:
        mean_squares: Adam's, for the change's values.
        room: The most weights that the change may keep.
    """

    def __init__(
        self, change: NewChange, mean_squares: tf.Variable, room: int, strategy: str, seed: int
    ) -> None:
        super().__init__()
        self._change, self._mean_squares = change, mean_squares
        self._room, self._strategy, self._seed = room, strategy, seed

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        loop, change = self.model, self._change
        if loop.position == max(round(_SHARE_OF_STEPS * loop.epochs * loop.epoch_steps), 1):
            saliences = change.saliences(self._mean_squares.numpy())
            sizes = np.sum(change.change.shapes, axis=1)
            ranks = best_ranks(saliences, sizes, self._room, self._strategy, self._seed)
            change.keep(ranks, saliences)


def best_ranks(
    saliences: np.ndarray, sizes: np.ndarray, room: int, strategy: str, seed: int
) -> Ranks:
    """Returns the rank for each kernel.

    A pass through the encoder for each sample would take longer than the training. So the reward
    takes the loss from the `saliences` [kernels, components] of the components that are dropped.

    Args:
        sizes: The weights of one component at each kernel.
    """
    most = saliences.shape[1]
    options = np.unique([0, 1, *np.ceil(most * np.array([0.25, 0.5, 0.75, 1])).astype(int)])
    shares = -np.sort(-saliences) / (saliences.sum() + 1e-30)
    saved = np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])[:, options]
    loads = sizes[:, None] * options / room
    worths = saved - _PRICE_OF_WEIGHTS * loads - _PRICE_OF_KERNELS * (options > 0) / len(sizes)
    table = tf.constant(np.stack([worths, loads], axis=2), tf.float32)

    def reward(picks: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        chosen = tf.gather(table, tf.transpose(picks), batch_dims=1)
        worth, load = tf.unstack(tf.reduce_sum(chosen, axis=0), axis=1)
        return worth - _PRICE_OF_EXCESS * tf.nn.relu(load - 1)

    named = (Choice(f"kernel_{n}", "rank", tuple(options.tolist()), n) for n in range(len(sizes)))
    settings = CellSearchSettings(
        strategy=strategy,
        cells_per_update=_SAMPLES_AN_UPDATE,
        controller_learning_rate=_CONTROLLER_RATE,
    )
    chooser = build_strategy(SearchSpace(tuple(named)), settings, reward, seed)
    for number in range(_UPDATES if chooser.step else 0):
        chooser.step(tf.constant(number, tf.int64))  # type: ignore[misc]
    count = _FINALISTS + (0 if chooser.step else _UPDATES * _SAMPLES_AN_UPDATE)
    drawn = chooser.finalists(step_seed(seed, "derive", 0), count=count)
    ranks = options[drawn.numpy()[np.argmax(reward(drawn, tf.constant(0)))]]
    # The room is a promise, so the least salient components go until it is kept.
    for kernel, place in sorted(
        itertools.product(*map(range, shares.shape)), key=lambda at: (shares[at], -at[1])
    ):
        if ranks @ sizes > room and place < ranks[kernel]:
            ranks[kernel] = place
    if not ranks.any():
        ranks[np.argmax(shares[:, 0])] = 1
    return tuple(ranks.tolist())
