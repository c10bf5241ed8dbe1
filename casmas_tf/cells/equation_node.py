"""One step of a node that is written as equations, and the derivative of that step."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.equations import ARITHMETIC, C, Equations, H, X
from casmas_tf.cells.spec import CLIP

Product = Callable[[tf.Tensor, int], tf.Tensor]
"""Multiplies values by the kernel of the source at this place in `Equations.sources`."""

Keep = Callable[[tf.Tensor], tf.Tensor]

_EPSILON = 1e-5
_FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "clip": lambda values: tf.clip_by_value(values, -CLIP, CLIP),
}
_SLOPES: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "sigmoid": lambda result: result * (1 - result),
    "tanh": lambda result: 1 - result * result,
    "relu": lambda result: tf.cast(result > 0, result.dtype),
}


class CellShape(NamedTuple):
    """What a traced step must know of a cell. The paper's cells of one width all have the same.

    Attributes:
        equations: Those of node 0, unless it is the paper's.
        input_size: Only equations need it.
    """

    units: int
    equations: str = ""
    input_size: int = 0

    @property
    def state_size(self) -> int:
        """That of the state together with any memory."""
        return self.units * (Equations.parse(self.equations).states if self.equations else 1)


class EquationNode:
    """Runs a cell's equations on tensors whose units lie along `axis`.

    Args:
        keep: Is given each value that several later ones read, and returns it.
    """

    def __init__(
        self, shape: CellShape, axis: int = -1, keep: Keep = lambda values: values
    ) -> None:
        self.equations, self._shape = Equations.parse(shape.equations), shape
        self._axis, self._keep = axis, keep

    def mask_of(self, place: int, mask: tf.Tensor | None) -> tf.Tensor | None:
        """Recurrent dropout acts on the sources that are as wide as the state."""
        source = self.equations.operations[self.equations.sources[place]]
        return mask if source.width == "units" else None

    def step(
        self, projected: tf.Tensor, states: Sequence[tf.Tensor], product: Product
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the node's value with any memory, and the record that `step_back` needs."""
        equations = self.equations
        values = self._split(projected, equations.projected)
        values |= zip((H, C), states, strict=False)
        for value, operation in enumerate(equations.operations):
            if value > C and operation.name != "W":
                values[value] = self._compute(value, values)
            if value in self.recorded:
                values[value] = self._keep(values[value])
            if value in equations.sources:
                products = product(values[value], equations.sources.index(value))
                for layer, part in self._split(products, equations.readers(value)).items():
                    values[layer] += part
        return [values[one] for one in equations.results], [values[one] for one in self.recorded]

    def step_back(
        self, to_results: Sequence[tf.Tensor], record: Sequence[tf.Tensor], product: Product
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the gradients of the states and of `projected`. `product` is transposed."""
        equations, values = self.equations, dict(zip(self.recorded, record, strict=True))
        for value in self._kept_and_derived[1]:
            values[value] = self._compute(value, values)
        gradients = dict(zip(equations.results, to_results, strict=True))

        def add(value: int, gradient: tf.Tensor) -> None:
            gradients[value] = gradients[value] + gradient if value in gradients else gradient

        @functools.cache
        def joined(*parts: int) -> tf.Tensor:
            # XLA does not vectorise the work that it fuses into a concatenation.
            return tf.concat([self._keep(gradients[one]) for one in parts], self._axis)

        for value, operation in reversed(list(enumerate(equations.operations))):
            if value in equations.sources:
                to_products = joined(*equations.readers(value))
                add(value, product(to_products, equations.sources.index(value)))
            for place, read in enumerate(operation.reads if operation.name != "W" else ()):
                if equations.operations[read].width:
                    add(read, self._passed(value, place, gradients[value], values))
        to_states = [gradients.get(one, 0 * to_results[0]) for one in (H, C)[: equations.states]]
        return to_states, joined(*equations.projected)

    def factors(
        self, record: Sequence[tf.Tensor], to_projected: tf.Tensor
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Returns each kernel's source, and the gradient of its products, for many steps."""
        equations, factors = self.equations, []
        parts = self._split(to_projected, equations.projected)
        for source in equations.sources:
            to_products, readers = to_projected, equations.readers(source)
            if readers != equations.projected:
                to_products = tf.concat([parts[one] for one in readers], self._axis)
            factors.append((record[self.recorded.index(source)], to_products))
        return factors

    @property
    def recorded(self) -> list[int]:
        """The values that the backward pass reads, and cannot get by arithmetic from others."""
        return self._kept_and_derived[0]

    @functools.cached_property
    def _kept_and_derived(self) -> tuple[list[int], list[int]]:
        operations, sources = self.equations.operations, self.equations.sources
        needed = {value for value, one in enumerate(operations) if one.name in _SLOPES}
        for one in operations:
            needed.update(one.reads if one.name in ("*", "norm", "clip") else ())
        kept, derived = list[int](), list[int]()
        for value, one in enumerate(operations):
            is_cheap = one.name in ("number", *ARITHMETIC.values()) and value not in sources
            if is_cheap and {*kept, *derived}.issuperset(one.reads):
                derived.append(value)
            elif value in needed or value in sources:
                kept.append(value)
        return kept, derived

    def _split(self, joined: tf.Tensor, parts: list[int]) -> dict[int, tf.Tensor]:
        widths = self.equations.widths(parts, self._shape.input_size, self._shape.units)
        return dict(zip(parts, tf.split(joined, widths, self._axis), strict=True))

    def _compute(self, value: int, values: Mapping[int, Any]) -> Any:
        operation = self.equations.operations[value]
        reads = [values[one] for one in operation.reads]
        if operation.name == "norm":
            return self._normalised(*reads)[0]
        return _FUNCTIONS[operation.name](*reads) if reads else operation.number

    def _passed(
        self, value: int, place: int, gradient: tf.Tensor, values: Mapping[int, Any]
    ) -> tf.Tensor:
        """Returns what a value's gradient adds to that of its operand at this `place`."""
        name, reads, *_ = self.equations.operations[value]
        match name:
            case "+" | "-":
                return -gradient if name == "-" and place else gradient
            case "*":
                return gradient * values[reads[1 - place]]
            case "clip":
                return self._keep(tf.where(tf.abs(values[reads[0]]) <= CLIP, gradient, 0.0))
            case "norm":
                result, scale = self._normalised(values[reads[0]])
                gradient = self._keep(gradient)
                along = result * self._mean(gradient * result)
                return scale * (gradient - self._mean(gradient) - along)
        return gradient * _SLOPES[name](values[value])

    def _normalised(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        centred = values - self._mean(values)
        scale = tf.math.rsqrt(self._mean(centred * centred) + _EPSILON)
        return centred * scale, scale

    def _mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, self._axis, keepdims=True)


def projected_input(
    shape: CellShape, inputs: tf.Tensor, products: tf.Tensor | None, bias: tf.Tensor
) -> tf.Tensor:
    """Returns all that node 0 takes from `inputs` [rows, features], given the input's `products`.

    Layers that do not read the unchanged input get only their bias.
    """
    if products is None:
        products = tf.zeros([tf.shape(inputs)[0], bias.shape[0]], bias.dtype)
    elif missing := bias.shape[0] - products.shape[1]:
        products = tf.pad(products, [[0, 0], [0, missing]])
    projected = tf.nn.bias_add(products, bias)
    is_needed = shape.equations and X in Equations.parse(shape.equations).projected
    return tf.concat([projected, inputs], axis=1) if is_needed else projected
