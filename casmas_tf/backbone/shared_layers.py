"""One trainable copy of the encoder's layers, in which a search runs any slice.

A slice reaches the graph as an integer tensor, its architecture: the number of frozen layers, of
heads and of units, and then for each layer whether it is trained. So one trace serves all slices.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.files import Architecture
from casmas_tf.backbone.layers import Weights, run_layer
from casmas_tf.backbone.model import Sequences
from casmas_tf.backbone.narrowing import BLOCKS, sorted_layers
from casmas_tf.backbone.record import Slice

_MOST_GROUPS = 48


def unit_step(architecture: Architecture) -> int:
    """A searched slice keeps a multiple of so many feed-forward units."""
    return architecture["units"] // math.gcd(architecture["units"], _MOST_GROUPS)


def to_slice(architecture: Sequence[int]) -> Slice:
    """
    >>> to_slice([1, 8, 256, 0, 1, 0, 1])
    Slice(frozen_layers=1, layers=(1, 3), heads=8, feed_forward=256)
    """
    frozen, heads, units, *is_trained = map(int, architecture)
    return Slice(frozen, tuple(np.flatnonzero(is_trained).tolist()), heads, units)


class SharedLayers:
    """Before any training, a slice gives the same states here as in its `TunedLayers`.

    A variable has a row for each head or each group of units, of one layer after another. A slice
    gathers its rows, so `SparseAdam` moves only those, and a step costs what its slice costs.

    Args:
        sample: The sequences by which heads and units are ranked.
        most_frozen: No slice will have more frozen layers.
    """

    def __init__(self, sample: Sequences, most_frozen: int) -> None:
        architecture, layers = sample.backbone.architecture, sorted_layers(sample)
        self._step, self._most_frozen = unit_step(architecture), most_frozen
        self._groups = {
            "heads": architecture["heads"],
            "units": architecture["units"] // self._step,
        }
        self._chosen = threading.local()
        self._parts, self._of_dropped = dict[str, str](), dict[str, tf.Variable]()
        rows = {name: [one[name] for one in layers] for name in sample.backbone.layers[0]}
        for parts, reader, writer in BLOCKS:
            groups, kernel = self._groups[parts], f"{writer}_kernel"
            for name, axis in ((f"{reader}_kernel", 1), (f"{reader}_bias", 0), (kernel, 0)):
                rows[name] = [row for one in rows[name] for row in np.split(one, groups, axis)]
                self._parts[name] = parts
            # For each number of groups that are kept, what the others contribute on average.
            each = np.stack([one[f"{writer}_means"][:, None] * one[kernel] for one in layers])
            each = each.reshape(len(layers), groups, -1, each.shape[-1]).sum(axis=2)
            rest = each.sum(axis=1, keepdims=True) - each.cumsum(axis=1)
            self._of_dropped[parts] = tf.Variable(rest, trainable=False)
        self.variables = {name: tf.Variable(np.stack(own)) for name, own in rows.items()}

    @contextlib.contextmanager
    def running(self, architecture: tf.Tensor) -> Iterator[None]:
        """Inside this context, the calling thread runs this slice."""
        self._chosen.architecture = architecture
        try:
            yield
        finally:
            del self._chosen.architecture

    def __call__(self, sequences: Sequences, added: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the last states, as `TunedLayers` does."""
        chosen, backbone = self._chosen.architecture, sequences.backbone

        def after(states: tf.Tensor, weights: Weights) -> tf.Tensor:
            result = run_layer(states, sequences.layout, weights, backbone.architecture).states
            return tf.ensure_shape(result, states.shape)

        states = sequences.states(0)
        for number, weights in enumerate(backbone.layers[: self._most_frozen]):
            skip = functools.partial(tf.identity, states)
            states = tf.cond(number < chosen[0], functools.partial(after, states, weights), skip)
        states = states if added is None else states + added
        return tf.foldl(after, self._weights(chosen), states, parallel_iterations=1)

    def _weights(self, chosen: tf.Tensor) -> Weights:
        """Returns the slice's weights, each with a first axis for its trained layers."""
        layers = tf.cast(tf.where(chosen[3:] > 0)[:, 0], tf.int32)
        counts, weights = {"heads": chosen[1], "units": chosen[2] // self._step}, {}
        for name, variable in self.variables.items():
            if not (parts := self._parts.get(name)):
                weights[name] = tf.gather(variable, layers)
                continue
            rows = layers[:, None] * self._groups[parts] + tf.range(counts[parts])
            values = tf.gather(variable, rows)
            if name in [f"{block.reader}_kernel" for block in BLOCKS]:
                values, shape = tf.transpose(values, [0, 2, 1, 3]), [variable.shape[1], -1]
            else:
                shape = [-1, *variable.shape[2:]]
            weights[name] = tf.reshape(values, [tf.size(layers), *shape])
        for parts, _, writer in BLOCKS:
            weights[f"{writer}_bias"] += tf.gather(self._of_dropped[parts], layers)[
                :, counts[parts] - 1
            ]
        return weights
