"""One step of a cell whose architecture is a tensor, and the derivative of that step."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.architecture import ACTIVATION, IN_OUTPUT, IN_STATE, PARENT
from casmas_tf.cells.products import times
from casmas_tf.cells.spec import ACTIVATIONS, CLIP


class NodeRecord(NamedTuple):
    """What the backward pass needs of a node: its value is source + gate * (candidate - source)."""

    source: tf.Tensor
    gate: tf.Tensor
    candidate: tf.Tensor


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
        self,
        architecture: tf.Tensor,
        *,
        in_columns: bool = False,
        keep: Callable[[tf.Tensor], tf.Tensor] = lambda values: values,
    ) -> None:
        def is_(name: str) -> tf.Tensor:
            return tf.equal(architecture[:, ACTIVATION], ACTIVATIONS.index(name))

        def shares(column: int) -> list[tf.Tensor]:
            counted = tf.cast(architecture[:, column], tf.float32)
            return list(tf.unstack(counted / tf.reduce_sum(counted)))

        self.nodes, self._keep = architecture.shape[0], keep
        self.axis = 0 if in_columns else 1  # The axis of the units.
        self._times = functools.partial(times, kernel_first=in_columns)
        self._parent = tf.unstack(architecture[:, PARENT])
        self._smooth = tf.unstack(is_("tanh") | is_("sigmoid"))
        self._scale = tf.unstack(tf.where(is_("sigmoid"), 0.5, 1.0))
        self._floor = tf.unstack(tf.where(is_("relu"), 0.0, tf.float32.min))
        self._output_share, self._state_share = shares(IN_OUTPUT), shares(IN_STATE)

    def step(
        self,
        projected: tf.Tensor,
        state: tf.Tensor,
        kernels: Sequence[tf.Tensor],
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, list[NodeRecord]]:
        """The output, the next state and each node's record.

        Args:
            projected: The input's part of node 0's products, [rows, 2 * units].
            state: [rows, units].
            kernels: One for each node, [units, 2 * units]: the state's, then each edge's.
            mask: The recurrent dropout mask, [rows, units], for the input of every product.
        """
        values: list[tf.Tensor] = []
        records = []
        for node, kernel in enumerate(kernels):
            source = self._parent_value(node, values) if node else state
            products = self._times(masked(source, mask), kernel)
            gate, candidate = tf.split(products if node else products + projected, 2, self.axis)
            record = NodeRecord(
                source, 0.5 * tf.tanh(0.5 * gate) + 0.5, self._activate(node, candidate)
            )
            records.append(record)
            values.append(self._keep(tf.clip_by_value(_unclipped(record), -CLIP, CLIP)))
        return _mix(self._output_share, values), _mix(self._state_share, values), records

    def step_back(
        self,
        output_gradient: tf.Tensor,
        state_gradient: tf.Tensor,
        records: Sequence[NodeRecord],
        transposed_kernels: Sequence[tf.Tensor],
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The gradients of the previous state and of each node's products."""
        to_source: dict[int, tf.Tensor] = {}
        to_products: list[tf.Tensor] = []
        for node in reversed(range(self.nodes)):
            source, gate, candidate = records[node]
            gradient = self._output_share[node] * output_gradient
            gradient += self._state_share[node] * state_gradient
            for later, passed in to_source.items():
                gradient += tf.where(tf.equal(self._parent[later], node), passed, 0.0)
            gradient = self._keep(
                tf.where(tf.abs(_unclipped(records[node])) <= CLIP, gradient, 0.0)
            )
            to_gate = gradient * (candidate - source) * gate * (1 - gate)
            to_candidate = gradient * gate * self._slope(node, candidate)
            # XLA does not vectorise the work that it fuses into a concatenation.
            halves = [self._keep(to_gate), self._keep(to_candidate)]
            to_products.insert(0, tf.concat(halves, self.axis))
            through_products = masked(self._times(to_products[0], transposed_kernels[node]), mask)
            to_source[node] = self._keep(gradient * (1 - gate) + through_products)
        return to_source[0], to_products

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


def record_fields(nodes: int) -> int:
    """Returns the length of the flattened records of a cell."""
    return len(NodeRecord._fields) * nodes


def node_records(fields: Sequence[tf.Tensor]) -> list[NodeRecord]:
    """The inverse of `tf.nest.flatten(records)`."""
    size = record_fields(1)
    return [NodeRecord(*fields[at : at + size]) for at in range(0, len(fields), size)]


def masked(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return values if mask is None else values * mask


def _unclipped(record: NodeRecord) -> tf.Tensor:
    return record.source + record.gate * (record.candidate - record.source)


def _mix(shares: Sequence[tf.Tensor], values: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([share * value for share, value in zip(shares, values, strict=True)])
