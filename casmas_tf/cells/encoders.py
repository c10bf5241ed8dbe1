"""Bidirectional encoders. A model calls an encoder, and never a cell directly.

A batch of sequences is concatenated without padding: `inputs` is [tokens, features] and `lengths`
is [batch]. So no layer before or after the encoder computes on padding.
"""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.decoders import keras_step
from casmas_tf.cells.joint_unroll import STEPS_A_TURN, BothWays, joint_unroll
from casmas_tf.cells.packing import WIDE_UNITS, ladder_for, pack
from casmas_tf.cells.shared_cell import SharedCell
from casmas_tf.seeds import derive_seed

DIRECTIONS = ("forward", "backward")

Deferred = Callable[[], tf.Tensor]
"""The part of a computation that depends on the cell. A search repeats it for each cell."""


class Lookup(NamedTuple):
    """Inputs in which token i has the vector `distinct[places[i]]`.

    This lets the encoder project a repeated word only once.
    """

    distinct: tf.Tensor
    places: tf.Tensor


Vectors: TypeAlias = tf.Tensor | Lookup


def spelled_out(vectors: Vectors) -> tf.Tensor:
    return tf.gather(*vectors) if isinstance(vectors, Lookup) else vectors


def padded(
    values: tf.Tensor, lengths: tf.Tensor, steps: tf.Tensor | int | None = None
) -> tf.Tensor:
    """Pads concatenated sequences, [tokens, width], into [batch, steps, width]."""
    steps = tf.maximum(tf.reduce_max(lengths), 1) if steps is None else steps
    shape = tf.cast([tf.size(lengths), steps, values.shape[1]], tf.int64)
    rows = tf.scatter_nd(tf.where(tf.sequence_mask(lengths, steps)), values, shape)
    return tf.ensure_shape(rows, [None, None, values.shape[1]])


def on_padded(
    encode: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    inputs: Vectors,
    lengths: tf.Tensor,
    width: int,
) -> tf.Tensor:
    """Applies a function that expects padded sequences and lengths to concatenated sequences."""
    rows = padded(tf.ensure_shape(spelled_out(inputs), [None, width]), lengths)
    places = tf.where(tf.sequence_mask(lengths, tf.shape(rows)[1]))
    return tf.gather_nd(encode(rows, lengths), places)


class Encoder(abc.ABC):
    """Gives each token an output.

    Attributes:
        rate_scale: The factor for the learning rate of the encoder's weights.
        depths: For each pretrained variable, how many layers it lies below the model's head.
    """

    input_size: int
    output_size: int
    variables: dict[str, tf.Variable]
    rate_scale = 1.0
    depths: Mapping[str, int] = MappingProxyType({})

    def __call__(
        self, inputs: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Returns the outputs, [tokens, output_size]. Passing a `seed` turns on training mode."""
        return self.bind(inputs, lengths, seed)()

    @abc.abstractmethod
    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        """Does the work that is the same for all cells, and returns the rest."""

    def extract(self) -> "Encoder":
        """Returns an equal encoder with standard ops and only the active cell's weights."""
        return self

    def for_requests(self) -> "Encoder":
        """Like `extract`, for an export whose calls often have a single example."""
        return self.extract()


class RecurrentEncoder(Encoder):
    """One cell for each direction, with separate weights. The forward outputs come first."""

    def __init__(self, cells: Sequence[keras.layers.Layer], input_size: int) -> None:
        self.cells = tuple(cells)
        self.input_size = input_size
        self.state_size = sum(tf.nest.flatten(self.cells[0].state_size))
        self.output_size = sum(cell.output_size for cell in self.cells)
        for cell in self.cells:
            if not cell.built:
                cell.build((None, input_size))
        self.variables = {
            f"{direction}/{variable.name}": variable.value
            for direction, cell in zip(DIRECTIONS, self.cells, strict=True)
            for variable in cell.trainable_weights
        }

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step of the forward cell. Several states are concatenated."""
        return keras_step(self.cells[0], inputs, state)


class SharedEncoder(RecurrentEncoder):
    """An encoder on the shared weights, which runs the active cell with the fast unroll."""

    def __init__(self, active: ActiveCell, *, input_size: int, units: int, seed: int) -> None:
        seeds = (derive_seed(seed, direction) for direction in DIRECTIONS)
        cells = [SharedCell(units, active.nodes, active.equations, seed=one) for one in seeds]
        super().__init__(cells, input_size)
        self.active = active

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        distinct, places = inputs if isinstance(inputs, Lookup) else (inputs, None)
        layouts = pack(lengths, ladder_for(self.cells[0].units))
        halves = [
            cell.bind(distinct, places, layout, training=seed is not None)
            for cell, layout in zip(self.cells, layouts, strict=True)
        ]
        return lambda: tf.concat([half(self.active.architecture) for half in halves], axis=1)

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, (state,) = self.cells[0](inputs, [state], self.active.architecture)
        return output, state

    def extract(self) -> "PlainEncoder":
        cells = [cell.extract(self.active.architecture) for cell in self.cells]
        return PlainEncoder(cells, self.input_size)

    def for_requests(self) -> "PlainEncoder":
        plain = self.extract()
        is_narrow = self.cells[0].units < WIDE_UNITS
        return JointEncoder(plain.cells, self.input_size) if is_narrow else plain


class PlainEncoder(RecurrentEncoder):
    """Runs two Keras cells in `keras.layers.RNN`."""

    def __init__(self, cells: Sequence[keras.layers.Layer], input_size: int) -> None:
        super().__init__(cells, input_size)
        self._layers = [keras.layers.RNN(cell, return_sequences=True) for cell in self.cells]
        for layer in self._layers:
            layer.build((None, None, input_size))

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        outputs = on_padded(self.encode_padded, inputs, lengths, self.input_size)
        return lambda: outputs

    def encode_padded(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Maps [batch, steps, input_size] to [batch, steps, output_size]."""
        # Padding follows the real tokens in both directions, so no mask is needed.
        reverse = functools.partial(tf.reverse_sequence, seq_lengths=lengths, seq_axis=1)
        forward, backward = self.unroll_both(rows, reverse(rows))
        return tf.concat([forward, reverse(backward)], axis=2)

    def unroll_both(self, rows: tf.Tensor, reversed_rows: tf.Tensor) -> list[tf.Tensor]:
        return [self.unroll(0, rows), self.unroll(1, reversed_rows)]

    def unroll(self, direction: int, rows: tf.Tensor) -> tf.Tensor:
        """One cell's outputs for [batch, steps, input_size]."""
        return self._layers[direction](rows)


class JointEncoder(PlainEncoder):
    """Runs two `DagCell`s in `joint_unroll`, which takes half as many ops as Keras's loops.

    That makes a single example faster, and a large batch slower.
    """

    def unroll_both(self, rows: tf.Tensor, reversed_rows: tf.Tensor) -> list[tf.Tensor]:
        (count, steps, _), first = tf.unstack(tf.shape(rows)), self.cells[0]
        halves = [
            cell.project(tf.reshape(read, [-1, self.input_size]))
            for cell, read in zip(self.cells, (rows, reversed_rows), strict=True)
        ]
        projected = tf.reshape(halves, [2, count, steps, halves[0].shape[1]])
        projected = tf.transpose(projected, [2, 0, 1, 3])
        projected = tf.pad(projected, [[0, -steps % STEPS_A_TURN], [0, 0], [0, 0], [0, 0]])
        kernels = [
            [one.value for one in (*cell.first_kernels, *cell.edge_kernels)] for cell in self.cells
        ]
        (outputs,) = joint_unroll([BothWays(str(first.spec), first.shape, projected, kernels)])
        return tf.unstack(tf.transpose(outputs[:steps], [1, 2, 0, 3]), 2)
