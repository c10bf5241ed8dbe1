"""A searched cell as an ordinary Keras cell."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops
from keras.src.layers.rnn.dropout_rnn_cell import DropoutRNNCell

from casmas_tf.cells.equation_node import CellShape, EquationNode, projected_input
from casmas_tf.cells.equations import Equations, X
from casmas_tf.cells.spec import CLIP, CellSpec
from casmas_tf.errors import UserError
from casmas_tf.seeds import derive_seed

Tensor = Any

OPTIONS = (
    *("seed", "dropout", "recurrent_dropout"),
    *("kernel_regularizer", "recurrent_regularizer", "bias_regularizer"),
)
"""The keyword arguments of a cell, besides those of every Keras layer."""

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": ops.tanh,
    "relu": ops.relu,
    "sigmoid": ops.sigmoid,
    "identity": lambda values: values,
}


class GatedCell(keras.layers.Layer, DropoutRNNCell):
    """The weights of node 0, which `DagCell` and `SharedCell` have in common.

    A kernel has the shape [inputs, 2, units], with the gate's weights before the candidate's.
    Flattened, it gives both in one matrix product. Sliced along the units, it is the kernel of a
    narrower cell. A node of `equations` has a matrix for each value that its layers read.

    `keras.layers.RNN` keeps one dropout mask for a whole sequence only in a `DropoutRNNCell`.
    """

    def __init__(
        self,
        units: int,
        equations: str = "",
        *,
        seed: int | None = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if units < 1:
            raise UserError(f"units must be a positive integer, such as 128, but is {units!r}.")
        for name, rate in {"dropout": dropout, "recurrent_dropout": recurrent_dropout}.items():
            if not 0 <= rate < 1:
                raise UserError(f"{name} must be at least 0 and below 1, but is {rate!r}.")
        self.units = self.output_size = units
        self.shape = CellShape(units, equations)
        self.state_size = [units, units] if self.shape.state_size > units else units
        self.seed, self.dropout, self.recurrent_dropout = seed, dropout, recurrent_dropout
        if dropout or recurrent_dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = keras.regularizers.get(recurrent_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)

    def build(self, input_shape: Sequence[Any]) -> None:
        self.input_size = width = input_shape[-1]
        bias_shape: tuple[int, ...] = (2, self.units)
        if self.shape.equations:
            self.shape = self.shape._replace(input_size=width)
            equations = Equations.parse(self.shape.equations)
            first, *shapes = (
                equations.kernel_shape(one, width, self.units) for one in (X, *equations.sources)
            )
            self.input_kernel = self.add_kernel("input_kernel", first) if first[1] else None
            self.step_kernels = [self.add_kernel(f"kernel_{n}", s) for n, s in enumerate(shapes)]
            bias_shape = (sum(equations.widths(equations.layers, width, self.units)),)
        else:
            self.input_kernel = self.add_kernel("input_kernel", (width, 2, self.units))
            self.state_kernel = self.add_kernel("state_kernel", (self.units, 2, self.units))
        self.bias = self.add_weight(
            name="bias", shape=bias_shape, initializer="zeros", regularizer=self.bias_regularizer
        )

    @property
    def first_kernels(self) -> list[keras.Variable]:
        """Those of node 0 that each step multiplies by."""
        return self.step_kernels if self.shape.equations else [self.state_kernel]

    def add_kernel(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        limit = 1 / math.sqrt(shape[-3:][0])
        # `Bidirectional` copies the seed into a layer whose name begins with "backward_".
        backward = any(part.startswith("backward_") for part in (self.path or "").split("/")[:-1])
        purpose = f"backward {name}" if backward else name
        seed = None if self.seed is None else derive_seed(self.seed, purpose)
        initializer = keras.initializers.RandomUniform(-limit, limit, seed=seed)
        penalty = self.kernel_regularizer if name == "input_kernel" else self.recurrent_regularizer
        return self.add_weight(name=name, shape=shape, initializer=initializer, regularizer=penalty)

    def project(self, inputs: Tensor, product: Callable[..., Tensor] = ops.matmul) -> Tensor:
        """The part of node 0 that does not depend on the state."""
        kernel = self.input_kernel
        products = None if kernel is None else product(inputs, as_matrix(kernel))
        return projected_input(self.shape, inputs, products, ops.reshape(self.bias, (-1,)))

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in OPTIONS}
        serialized = keras.saving.serialize_keras_object(options)
        return {**super().get_config(), "units": self.units, **serialized}


def as_matrix(kernel: Tensor) -> Tensor:
    return ops.reshape(kernel, (kernel.shape[0], math.prod(kernel.shape[1:])))


@keras.saving.register_keras_serializable(package="casmas")
class DagCell(GatedCell):
    """One step of the cell that `spec` describes.

    With input x, previous state s, and node l's parent p and activation f:

        node 0:  c = sigmoid(x·Wxc + s·Wsc + bc)   h0 = c * f(x·Wxh + s·Wsh + bh) + (1 - c) * s
        node l:  c = sigmoid(hp·Wc[l])             hl = c * f(hp·Wh[l])           + (1 - c) * hp

    Every node is clipped to [-10, 10]. The output, and the next state, is the mean of the leaves
    unless the spec says otherwise. If node 0 has equations with a memory, that is a second state,
    as in `keras.layers.LSTMCell`.

    >>> layer = keras.layers.RNN(DagCell(8, "tanh,0:relu,0:identity"), return_sequences=True)
    >>> tuple(layer(ops.ones((2, 5, 3))).shape)
    (2, 5, 8)

    Args:
        units: The width of every node, of the state and of the output.
        spec: A `CellSpec`, or its text.
        seed: Makes the initial weights and the dropout masks repeatable.
        **kwargs: `dropout` is the share of the input's features to drop in training.
            `recurrent_dropout` is the share of the units to drop from s and from each hp, where
            they enter a matrix product. Each sequence keeps both masks for all time steps.
            `kernel_regularizer`, `recurrent_regularizer` and `bias_regularizer` act on the input's
            kernel, on all other kernels, and on the bias.
    """

    def __init__(
        self, units: int, spec: CellSpec | str, *, seed: int | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(spec, CellSpec | str):
            raise UserError(
                f"DagCell needs a CellSpec or its text, such as 'tanh,0:relu', but got {spec!r}. "
                "Inside search_cell, use DagRNN(units, cell)."
            )
        spec = CellSpec.parse(spec) if isinstance(spec, str) else spec
        super().__init__(units, spec.equations, seed=seed, **kwargs)
        self.spec = spec

    def build(self, input_shape: Sequence[Any]) -> None:
        super().build(input_shape)
        self.edge_kernels = [
            self.add_kernel(f"edge_{node}_{parent}", (self.units, 2, self.units))
            for node, parent in self.spec.edges
        ]

    def call(
        self, inputs: Tensor, states: Tensor | Sequence[Tensor], training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """Maps `inputs` [batch, features] and the states to the output and the next states."""
        state, *memory = states if isinstance(states, list | tuple) else [states]
        mask = self.get_recurrent_dropout_mask(state) if training else None
        if training and self.dropout:
            inputs = inputs * self.get_dropout_mask(inputs)

        def product(source: Tensor, kernel: keras.Variable, mask: Tensor = mask) -> Tensor:
            return ops.matmul(source if mask is None else source * mask, as_matrix(kernel))

        projected, kernels = self.project(inputs), self.first_kernels
        if self.shape.equations:
            first = EquationNode(self.shape)
            (value, *memory), _ = first.step(
                projected,
                [state, *memory],
                lambda source, place: product(source, kernels[place], first.mask_of(place, mask)),
            )
        else:
            value = self._node(0, state, projected + product(state, kernels[0]))
        nodes = [value]
        for (node, parent), kernel in zip(self.spec.edges, self.edge_kernels, strict=True):
            nodes.append(self._node(node, nodes[parent], product(nodes[parent], kernel)))

        def mean(indices: Sequence[int]) -> Tensor:
            return sum(nodes[index] for index in indices) / len(indices)

        return mean(self.spec.output_nodes), [mean(self.spec.state_nodes), *memory]

    def node_kernels(self, architecture: Tensor = None) -> list[Tensor]:
        """Returns node 0's kernels and then each edge's, as matrices."""
        return [as_matrix(kernel.value) for kernel in (*self.first_kernels, *self.edge_kernels)]

    def _node(self, node: int, source: Tensor, products: Tensor) -> Tensor:
        gate, candidate = ops.split(products, 2, axis=-1)
        candidate = _FUNCTIONS[self.spec.activations[node]](candidate)
        return ops.clip(source + ops.sigmoid(gate) * (candidate - source), -CLIP, CLIP)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spec": str(self.spec)}
