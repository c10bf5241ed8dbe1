"""A Transformer layer on packed tokens, in ops that every export can hold.

The tokens of a batch lie end to end as [tokens, width], so no product is spent on padding. Only the
attention sees them padded.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.files import Architecture
from casmas_tf.cells.products import multiply
from casmas_tf.errors import UserError
from casmas_tf.tracing import shared_in_exports

Weights = Mapping[str, Any]
"""A layer's tensors. Beside a kernel there may be a list of the factors of its changes."""

_ACTIVATIONS = {
    "gelu": tf.nn.gelu,
    "gelu_new": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "identity": tf.identity,
}
_FEW_TOKENS = 64
_FARTHEST = 128  # MPNet tells no greater distances between two tokens apart.


class Layout(NamedTuple):
    """Where the packed tokens of some sequences are, once the sequences are padded.

    Attributes:
        owners, positions: Each token's sequence, and its place in that.
        grid: [sequences, steps], the token in each place. The padding repeats the last token.
        bias: [sequences, 1 or heads, 1 or steps, steps], what is added to the attention's logits.
        spare: So many rows round up a large number of tokens. oneDNN makes and keeps code for
            each shape of a product, which would take a fifth of the time and much memory.
    """

    owners: tf.Tensor
    positions: tf.Tensor
    grid: tf.Tensor
    bias: tf.Tensor
    spare: tf.Tensor

    @classmethod
    def of(cls, lengths: tf.Tensor) -> "Layout":
        """No sequence may be empty."""
        steps, lengths = tf.range(tf.maximum(tf.reduce_max(lengths), 1)), lengths[:, None]
        is_real = steps < lengths
        owners, positions = tf.unstack(tf.cast(tf.where(is_real), tf.int32), axis=1)
        grid = tf.cumsum(lengths, exclusive=True) + tf.minimum(steps, lengths - 1)
        bias = -1e9 * tf.cast(~is_real, tf.float32)
        count = tf.size(owners)
        unit = tf.where(count < _FEW_TOKENS, 1, tf.where(count < 8 * _FEW_TOKENS, 16, 64))
        spare = (unit - count % unit) % unit
        return cls(owners, positions, grid, tf.expand_dims(tf.expand_dims(bias, 1), 1), spare)

    def with_distances(self, table: tf.Variable, most_tokens: int) -> "Layout":
        """Adds MPNet's bias, which `table` [buckets, heads] has for each range of distances."""
        offsets, half = np.arange(1 - most_tokens, most_tokens), table.shape[0] // 2
        sizes, exact = np.abs(offsets), half // 2
        far = np.log(np.maximum(sizes, 1, dtype=np.float32) / exact) / math.log(_FARTHEST / exact)
        far = np.minimum(exact + (far * (half - exact)).astype(int), half - 1)
        buckets = half * (offsets > 0) + np.where(sizes < exact, sizes, far)
        steps = tf.range(tf.shape(self.grid)[1])
        by_offset = tf.transpose(tf.gather(table, buckets))
        bias = tf.gather(by_offset, steps - steps[:, None] + most_tokens - 1, axis=1)
        return self._replace(bias=self.bias + bias)


def activated(values: tf.Tensor, name: str) -> tf.Tensor:
    if name not in _ACTIVATIONS:
        raise UserError(f"The pretrained encoder's activation {name} is not supported.")
    return _ACTIVATIONS[name](values)


def normalized(values: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, epsilon: float) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
    factors = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + epsilon)
    return tf.nn.bias_add(centred * factors * scale, bias)


def attend(states: tf.Tensor, layout: Layout, weights: Weights, size: int) -> tf.Tensor:
    """Returns what each of the layer's heads, of this `size`, gives each token."""
    rows = _dense(states, weights, "heads")
    heads = tf.shape(rows)[1] // (3 * size)
    rows = tf.reshape(rows, [-1, size])
    places = 3 * (heads * layout.grid[:, None] + tf.range(heads)[:, None])
    queries, keys, values = (tf.gather(rows, places + part) for part in range(3))
    logits = tf.matmul(queries * size**-0.5, keys, transpose_b=True)
    bias = layout.bias if layout.bias.shape[1] == 1 else layout.bias[:, :heads]
    mixed = tf.reshape(tf.nn.softmax(logits + bias) @ values, [-1, size])
    slots = (heads * layout.owners[:, None] + tf.range(heads)) * tf.shape(layout.grid)[1]
    return tf.reshape(tf.gather(mixed, slots + layout.positions[:, None]), [-1, heads * size])


class Activity(NamedTuple):
    """A layer's output `states`, and the outputs of its `heads` and its feed-forward `units`."""

    states: tf.Tensor
    heads: tf.Tensor
    units: tf.Tensor


@shared_in_exports
def run_layer(
    states: tf.Tensor, layout: Layout, weights: Weights, architecture: Architecture
) -> Activity:
    """Runs a layer with as many heads and units as its `weights` have."""

    def added(before: tf.Tensor, change: tf.Tensor, norm: str) -> tf.Tensor:
        scale, bias = weights[f"{norm}_scale"], weights[f"{norm}_bias"]
        return normalized(before + change, scale, bias, architecture["epsilon"])

    def filled(values: tf.Tensor) -> tf.Tensor:
        return tf.pad(values, [[0, layout.spare], [0, 0]])

    states, count = filled(states), tf.size(layout.owners)
    heads = attend(states, layout, weights, architecture["width"] // architecture["heads"])
    states = added(states, _dense(filled(heads), weights, "merge"), "attention_norm")
    units = activated(_dense(states, weights, "expand"), architecture["activation"])
    states = added(states, _dense(units, weights, "contract"), "output_norm")
    return Activity(states[:count], heads, units[:count])


def _dense(values: tf.Tensor, weights: Weights, name: str) -> tf.Tensor:
    products = multiply(values, weights[f"{name}_kernel"])
    for down, up in weights.get(f"{name}_changes", ()):
        products += tf.matmul(values, down, transpose_b=True) @ up
    return tf.nn.bias_add(products, weights[f"{name}_bias"])
