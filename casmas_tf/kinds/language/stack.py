"""The layers that read a text in one direction."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import tensorflow as tf

from casmas_tf.cells.causal import CausalLayer
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable

_INNER_SHARE = 0.5  # Of the dropout rate.


class StackOutputs(NamedTuple):
    """What a stack makes of [texts, steps] tokens.

    Attributes:
        layers: The vectors after each layer, [texts, steps, width].
        outputs: The last layer's own outputs, before dropout and projection.
        state: The layers' states after each text's last token, concatenated.
    """

    layers: list[tf.Tensor]
    outputs: tf.Tensor
    state: tf.Tensor


class Stack:
    """Each layer's outputs are projected to the width of a token's vector, as in ELMo.

    From the second layer on, the layer's input is added to that.

    Args:
        prefix: Begins the names of the variables.
    """

    def __init__(self, layers: Sequence[CausalLayer], prefix: str, seed: int) -> None:
        self.layers, self.state_size = layers, sum(layer.state_size for layer in layers)
        width, units = layers[0].input_size, layers[0].output_size
        self.projections = {
            name: uniform_variable(name, [units, width], math.sqrt(3 / units), seed)
            for name in layer_names(f"{prefix}projection", len(layers))
        }

    def extract(self) -> Self:
        plain = copy.copy(self)
        plain.layers = [layer.extract() for layer in self.layers]
        return plain

    @property
    def weights(self) -> list[list[tf.Variable]]:
        """Each layer's weights, with its projection."""
        pairs = zip(self.layers, self.projections.values(), strict=True)
        return [[*layer.variables.values(), projection] for layer, projection in pairs]

    def read(
        self,
        vectors: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None = None,
        rate: float = 0.0,
    ) -> StackOutputs:
        """See `CausalLayer.unroll`. Each text keeps a dropout mask for all its steps."""

        def dropped(values: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
            if seed is None:
                return values
            return values * dropout(tf.ones_like(values[:, :1]), rate, seed)

        seeds = split_seed(seed, 2 * len(self.layers) + 1)
        states = tf.split(state, [layer.state_size for layer in self.layers], axis=1)
        vectors, by_layer = dropped(vectors, seeds.pop()), list[tf.Tensor]()
        for place, projection in enumerate(self.projections.values()):
            outputs, states[place] = self.layers[place].unroll(
                vectors, lengths, states[place], seeds.pop(), _INNER_SHARE * rate
            )
            flat = tf.reshape(dropped(outputs, seeds.pop()), [-1, projection.shape[0]])
            projected = tf.reshape(multiply(flat, projection), tf.shape(vectors))
            projected = tf.ensure_shape(projected, vectors.shape)
            by_layer.append(vectors := projected + vectors if place else projected)
        return StackOutputs(by_layer, outputs, tf.concat(states, axis=1))


def layer_names(first: str, count: int) -> list[str]:
    """Numbers the names from the second on.

    >>> layer_names("projection", 3)
    ['projection', 'projection_2', 'projection_3']
    """
    return [first, *(f"{first}_{number}" for number in range(2, count + 1))]
