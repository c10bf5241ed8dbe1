"""Decoders run a cell one step at a time, for a model whose next input depends on its output."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.causal import CausalLayer
from casmas_tf.cells.dag_cell import as_matrix
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.equation_node import projected_input
from casmas_tf.cells.packing import ladder_for, pack
from casmas_tf.cells.products import narrowed, times
from casmas_tf.cells.shared_cell import SharedCell
from casmas_tf.cells.wiring import CellWeights, Wiring, masked


class Stepper(NamedTuple):
    """A cell as a function and its tensors, which are gathered once for all steps.

    Attributes:
        function: Maps weights, inputs and state to the output and the next state. It is the same
            object for all searched cells, so that a program which takes it is compiled once.
    """

    function: Callable[[Any, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    weights: Any
    state_size: int

    def __call__(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step. If the cell has several states, they are concatenated."""
        return self.function(self.weights, inputs, state)


class SearchedWeights(NamedTuple):
    """The `Stepper.weights` of a searched cell."""

    input_kernel: tf.Tensor | None
    bias: tf.Tensor
    steps: CellWeights


class Decoder(CausalLayer):
    drops_state = False

    def __init__(self, cell: keras.layers.Layer, input_size: int) -> None:
        self.cell, self.input_size = cell, input_size
        self.output_size, self.state_size = cell.output_size, sum(tf.nest.flatten(cell.state_size))
        if not cell.built:
            cell.build((None, input_size))
        self.variables = {variable.name: variable.value for variable in cell.trainable_weights}

    @abc.abstractmethod
    def stepper(self, seed: tf.Tensor | None = None) -> Stepper:
        """Returns the function that takes one step. Passing a `seed` turns on training mode."""

    @abc.abstractmethod
    def extract(self) -> "PlainDecoder":
        """Returns an equal decoder that holds only the active cell's weights, for export."""

    def unroll(
        self,
        inputs: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None = None,
        dropout_rate: float = 0.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`dropout_rate` acts on the state, as in a searched cell, if that only feeds products."""
        step, mask = self.stepper(seed), None
        if self.drops_state and seed is not None:
            kept, memory = tf.split(tf.ones_like(state), [self.output_size, -1], axis=1)
            mask = tf.concat([dropout(kept, dropout_rate, seed), memory], axis=1)
        first = tf.zeros([tf.shape(state)[0], self.output_size])
        steps = tf.transpose(inputs, [1, 0, 2])
        outputs, states = tf.scan(
            lambda last, own: step(own, masked(last[1], mask)), steps, (first, state)
        )
        last = tf.gather_nd(states, tf.stack([lengths - 1, tf.range(tf.size(lengths))], axis=1))
        return tf.transpose(outputs, [1, 0, 2]), last


class SharedDecoder(Decoder):
    """A decoder on the shared weights, which runs the active cell."""

    def __init__(self, active: ActiveCell, *, input_size: int, units: int, seed: int) -> None:
        super().__init__(SharedCell(units, active.nodes, active.equations, seed=seed), input_size)
        self.active = active

    def stepper(self, seed: tf.Tensor | None = None) -> Stepper:
        kernel, steps = self.cell.input_kernel, self.cell.weights_of(self.active.architecture)
        weights = SearchedWeights(
            None if kernel is None else narrowed(as_matrix(kernel.value)),
            tf.reshape(self.cell.bias.value, [-1]),
            steps._replace(kernels=list(map(narrowed, steps.kernels))),
        )
        return Stepper(_shared_step, weights, self.state_size)

    def unroll(
        self,
        inputs: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None = None,
        dropout_rate: float = 0.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        (rows, steps, _), is_training = tf.unstack(tf.shape(inputs)), seed is not None
        units = self.output_size
        mask = dropout(tf.ones([rows, units]), dropout_rate, seed) if is_training else None
        layout, _ = pack(tf.fill([rows], steps), rows if is_training else ladder_for(units))
        unroll = self.cell.bind(
            tf.reshape(inputs, [-1, self.input_size]),
            None,
            layout,
            training=is_training,
            initial=state,
            mask=mask,
            with_states=True,
        )
        both = tf.reshape(unroll(self.active.architecture), [rows, steps, units + self.state_size])
        outputs, states = tf.split(both, [units, self.state_size], axis=2)
        return outputs, tf.gather(states, lengths - 1, batch_dims=1)

    def extract(self) -> "PlainDecoder":
        return PlainDecoder(self.cell.extract(self.active.architecture), self.input_size)


class PlainDecoder(Decoder):
    """Runs a Keras cell."""

    def __init__(self, cell: keras.layers.Layer, input_size: int) -> None:
        super().__init__(cell, input_size)
        self._function = self._step  # Each lookup of a method gives a new object.

    def stepper(self, seed: tf.Tensor | None = None) -> Stepper:
        weights = [tf.convert_to_tensor(weight.value) for weight in self.cell.trainable_weights]
        return Stepper(self._function, weights, self.state_size)

    def extract(self) -> "PlainDecoder":
        return self

    def _step(
        self, weights: Any, inputs: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with keras.StatelessScope(list(zip(self.cell.trainable_weights, weights, strict=True))):
            return keras_step(self.cell, inputs, state)


def keras_step(
    cell: keras.layers.Layer, inputs: tf.Tensor, state: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a Keras cell's output and next state. Several states are concatenated."""
    output, states = cell(inputs, tf.split(state, tf.nest.flatten(cell.state_size), axis=1))
    return output, tf.concat(states, axis=1)


def _shared_step(
    weights: SearchedWeights, inputs: tf.Tensor, state: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    kernel, bias, steps = weights
    products = None if kernel is None else times(inputs, kernel)
    return Wiring(steps).step(projected_input(steps.shape, inputs, products, bias), state)[:2]
