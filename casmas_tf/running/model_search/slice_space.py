"""The slices of the encoder that use up a run's limits, as a space for any strategy."""

import itertools
import math

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.record import Slice
from casmas_tf.running.model_search.slice_limits import SliceLimits
from casmas_tf.spaces.search_space import Choice, SearchSpace

_HEAD_SHARES = (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)
_NEAR = 0.75  # Of the greatest load. A slice that leaves more room than that is not worth a step.
_USUAL_HEADS, _USUAL_UNITS = 2 / 3, 1 / 4


def shapes_within(limits: SliceLimits) -> list[Slice]:
    """Returns the numbers of layers and heads that come near the limits, each with its units.

    Each shape is a slice of the lowest layers. At least half of its layers are trained.
    """
    layers, shapes = len(limits.whole.layers), list[Slice]()
    heads = sorted({math.ceil(share * limits.whole.heads) for share in _HEAD_SHARES})
    for trained, count in itertools.product(range(1, layers + 1), heads):
        for frozen in range(min(trained, layers - trained) + 1):
            part = limits.filled(Slice(frozen, tuple(range(frozen, frozen + trained)), count, 0))
            shapes += [part] if part else []
    shapes = shapes or [limits.filled(limits.smallest) or limits.smallest]
    most = max(map(limits.load, shapes))
    return [part for part in shapes if limits.load(part) >= _NEAR * most]


class SliceSpace:
    """A strategy picks the numbers of trained layers, frozen layers and heads, and then the layers.

    Every pick stands for a slice near the limits, so no training is spent on any other:
    - The three numbers stand for the nearest of the `shapes`, which also decides the units.
    - The layer just above the frozen ones is always trained. The others are the lowest of those
      that were picked, and then the lowest of the rest.

    Attributes:
        usual: A slice for when there is no time to search. Units are missed less than heads are.
    """

    def __init__(self, limits: SliceLimits) -> None:
        self.shapes, whole = shapes_within(limits), limits.whole
        numbers = np.array([[len(one.layers), one.frozen_layers, one.heads] for one in self.shapes])
        options = [np.unique(column) for column in numbers.T]
        named = [
            ("slice", name, tuple(own.tolist()))
            for name, own in zip(("trained_layers", "frozen_layers", "heads"), options, strict=True)
        ]
        named += [(f"layer_{number}", "kept", (False, True)) for number in whole.layers[1:]]
        self.choices = SearchSpace(tuple(Choice(*one, column) for column, one in enumerate(named)))

        sizes = self.choices.sizes[:3]
        picks = np.transpose(list(map(np.searchsorted, options, numbers.T)))
        all_picks = np.moveaxis(np.indices(sizes), 0, -1)[..., None, :]
        self._nearest = ((all_picks - picks) ** 2).sum(axis=-1).argmin(axis=-1)
        self._numbers = np.c_[numbers, [one.feed_forward for one in self.shapes]].astype(np.int32)
        self._loads = np.array(list(map(limits.load, self.shapes)), np.float32)
        self.usual = min(
            self.shapes,
            key=lambda one: (
                one.frozen_layers
                + abs(math.log(one.heads / whole.heads / _USUAL_HEADS))
                + abs(math.log(one.feed_forward / whole.feed_forward / _USUAL_UNITS))
            ),
        )

    def loads(self, picks: tf.Tensor) -> tf.Tensor:
        """Returns `SliceLimits.load` for picks [slices, choices]."""
        return tf.gather(self._loads, tf.gather_nd(self._nearest, picks[:, :3]))

    def architectures(self, picks: tf.Tensor) -> tf.Tensor:
        """Returns what `SharedLayers` runs, for picks [slices, choices]."""
        numbers = tf.gather(self._numbers, tf.gather_nd(self._nearest, picks[:, :3]))
        trained, frozen, count = numbers[:, :1], numbers[:, 1:2], picks.shape[1] - 2
        layers = tf.range(count)
        is_picked = (tf.pad(picks[:, 3:], [[0, 0], [1, 0]]) > 0) | (layers == frozen)
        turns = layers + count * tf.where(layers < frozen, 2, tf.where(is_picked, 0, 1))
        earlier = tf.reduce_sum(tf.cast(turns[:, None] < turns[..., None], tf.int32), axis=2)
        return tf.concat([numbers[:, 1:], tf.cast(earlier < trained, tf.int32)], axis=1)
