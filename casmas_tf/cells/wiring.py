"""One step of a cell whose architecture is a tensor, and the derivative of that step."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.architecture import ACTIVATION, IN_OUTPUT, IN_STATE, PARENT
from casmas_tf.cells.equation_node import CellShape, EquationNode, Keep
from casmas_tf.cells.products import times
from casmas_tf.cells.spec import ACTIVATIONS, CLIP


class CellWeights(NamedTuple):
    """All that the steps of a cell read, besides the projected inputs.

    Attributes:
        kernels: Node 0's, and then each edge's. A node of the paper has one, [units, 2 * units].
    """

    kernels: list[tf.Tensor]
    architecture: tf.Tensor
    shape: CellShape

    def transposed(self) -> "CellWeights":
        return self._replace(kernels=list(map(tf.transpose, self.kernels)))


class NodeRecord(NamedTuple):
    """What the backward pass needs of a node: its value is source + gate * (candidate - source)."""

    source: tf.Tensor
    gate: tf.Tensor
    candidate: tf.Tensor


_FIELDS = len(NodeRecord._fields)


class Wiring:
    """An architecture as scalars that select parents and activations without branching.

    The four activations are two formulas, so a node costs one tanh whichever it has:

        tanh (k = 1), sigmoid (k = 1/2):          k * tanh(k * z) + 1 - k
        relu (floor 0), identity (floor -inf):    max(z, floor)

    Args:
        in_columns: Whether every matrix is the transpose of what its method states.
        keep: Is given each value that several later ones read, and returns it.
    """

    def __init__(
        self, cell: CellWeights, *, in_columns: bool = False, keep: Keep = lambda values: values
    ) -> None:
        architecture = cell.architecture

        def is_(name: str) -> tf.Tensor:
            return tf.equal(architecture[:, ACTIVATION], ACTIVATIONS.index(name))

        def shares(column: int) -> list[tf.Tensor]:
            counted = tf.cast(architecture[:, column], tf.float32)
            return list(tf.unstack(counted / tf.reduce_sum(counted)))

        self.nodes, self._keep = architecture.shape[0], keep
        self.axis = -2 if in_columns else -1  # The axis of the units.
        self._kernels, self._shape = cell.kernels, cell.shape
        self._first = EquationNode(cell.shape, self.axis, keep) if cell.shape.equations else None
        self._tree = range(bool(self._first), self.nodes)  # The nodes that are the paper's.
        self._times = functools.partial(times, kernel_first=in_columns)
        self._parent = tf.unstack(architecture[:, PARENT])
        self._smooth = tf.unstack(is_("tanh") | is_("sigmoid"))
        self._scale = tf.unstack(tf.where(is_("sigmoid"), 0.5, 1.0))
        self._floor = tf.unstack(tf.where(is_("relu"), 0.0, tf.float32.min))
        self._output_share, self._state_share = shares(IN_OUTPUT), shares(IN_STATE)

    def step(
        self, projected: tf.Tensor, state: tf.Tensor, mask: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """The output, the next state, and the record that `step_back` needs.

        Args:
            projected: What `projected_input` gives, [rows, width].
            state: The state, followed by any memory, [rows, state_size].
            mask: The recurrent dropout mask, [rows, units], for the input of every product.
        """
        values, memory, records = list[tf.Tensor](), list[tf.Tensor](), list[tf.Tensor]()
        if first := self._first:

            def product(source: tf.Tensor, place: int) -> tf.Tensor:
                return self._times(masked(source, first.mask_of(place, mask)), self._kernels[place])

            (value, *memory), records = first.step(projected, self._parted(state), product)
            values.append(self._keep(value))
        for node in self._tree:
            source = self._parent_value(node, values) if node else state
            products = self._times(masked(source, mask), self._kernels[node - self.nodes])
            gate, candidate = tf.split(products if node else products + projected, 2, self.axis)
            record = NodeRecord(
                source, 0.5 * tf.tanh(0.5 * gate) + 0.5, self._activate(node, candidate)
            )
            records.extend(record)
            values.append(self._keep(tf.clip_by_value(_unclipped(record), -CLIP, CLIP)))
        state = self._joined([_mix(self._state_share, values), *memory])
        return _mix(self._output_share, values), state, records

    def step_back(
        self,
        output_gradient: tf.Tensor,
        state_gradient: tf.Tensor,
        record: Sequence[tf.Tensor],
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The gradients of the previous state and of each node's products.

        The cell's kernels must be the transposes of those that `step` had.
        """
        records, (state_gradient, *to_memory) = self._by_node(record), self._parted(state_gradient)
        to_source, to_products = dict[int, tf.Tensor](), list[tf.Tensor]()

        def to_value(node: int) -> tf.Tensor:
            gradient = self._output_share[node] * output_gradient
            gradient += self._state_share[node] * state_gradient
            for later, passed in to_source.items():
                gradient += tf.where(tf.equal(self._parent[later], node), passed, 0.0)
            return gradient

        for node in reversed(self._tree):
            source, gate, candidate = records[node]
            gradient = self._keep(
                tf.where(tf.abs(_unclipped(records[node])) <= CLIP, to_value(node), 0.0)
            )
            to_gate = gradient * (candidate - source) * gate * (1 - gate)
            to_candidate = gradient * gate * self._slope(node, candidate)
            # XLA does not vectorise the work that it fuses into a concatenation.
            halves = [self._keep(to_gate), self._keep(to_candidate)]
            to_products.insert(0, tf.concat(halves, self.axis))
            through_products = self._times(to_products[0], self._kernels[node - self.nodes])
            to_source[node] = self._keep(gradient * (1 - gate) + masked(through_products, mask))
        if not (first := self._first):
            return to_source[0], to_products

        def product(gradient: tf.Tensor, place: int) -> tf.Tensor:
            return masked(self._times(gradient, self._kernels[place]), first.mask_of(place, mask))

        to_states, to_projected = first.step_back([to_value(0), *to_memory], records[0], product)
        return self._joined(to_states), [to_projected, *to_products]

    def factors(
        self,
        record: Sequence[tf.Tensor],
        to_products: Sequence[tf.Tensor],
        mask: tf.Tensor | None = None,
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Returns the two factors of each kernel's gradient, from the results of many steps."""
        records, factors = self._by_node(record), []
        if first := self._first:
            for place, (source, gradient) in enumerate(first.factors(records[0], to_products[0])):
                factors.append((masked(source, first.mask_of(place, mask)), gradient))
        return factors + [(masked(records[n].source, mask), to_products[n]) for n in self._tree]

    def _by_node(self, record: Sequence[tf.Tensor]) -> list[Any]:
        starts = range(len(record) - _FIELDS * len(self._tree), len(record), _FIELDS)
        later = [NodeRecord(*record[start : start + _FIELDS]) for start in starts]
        return [record[: starts.start], *later] if self._first else later

    def _parted(self, state: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.split(state, self._shape.state_size // self._shape.units, self.axis))

    def _joined(self, states: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(map(self._keep, states)), self.axis) if states[1:] else states[0]

    def _parent_value(self, node: int, values: Sequence[tf.Tensor]) -> tf.Tensor:
        chosen = values[0]
        for parent in range(1, node):
            chosen = tf.where(tf.equal(self._parent[node], parent), values[parent], chosen)
        return chosen

    def _activate(self, node: int, values: tf.Tensor) -> tf.Tensor:
        scale, floor = self._scale[node], self._floor[node]
        smooth = scale * tf.tanh(scale * values) + (1 - scale)
        return tf.where(self._smooth[node], smooth, tf.where(values <= floor, floor, values))

    def _slope(self, node: int, activated: tf.Tensor) -> tf.Tensor:
        """The activation's derivative, from its result."""
        smooth = (1 - activated) * (activated + (2 * self._scale[node] - 1))
        linear = tf.cast(activated > self._floor[node], activated.dtype)
        return tf.where(self._smooth[node], smooth, linear)


def record_widths(cell: CellWeights) -> list[int]:
    """Returns the width of each value in the record of a step."""
    shape, nodes = cell.shape, cell.architecture.shape[0]
    if not shape.equations:
        return [shape.units] * _FIELDS * nodes
    first = EquationNode(shape)
    widths = first.equations.widths(first.recorded, shape.input_size, shape.units)
    return widths + [shape.units] * _FIELDS * (nodes - 1)


def masked(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return values if mask is None else values * mask


def _unclipped(record: NodeRecord) -> tf.Tensor:
    return record.source + record.gate * (record.candidate - record.source)


def _mix(shares: Sequence[tf.Tensor], values: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([share * value for share, value in zip(shares, values, strict=True)])
