"""A cell's first node written as equations, which can have a memory beside the state."""

import ast
import dataclasses
import functools
import math
from typing import NamedTuple

from casmas_tf.errors import UserError

LSTM = "i=sigmoid(W(x,h));f=sigmoid(W(x,h)+1);z=tanh(W(x,h));c=f*c+i*z;h=sigmoid(W(x,h))*tanh(c)"
COUPLED_LSTM = "i=sigmoid(W(x,h));f=1-i;z=tanh(W(x,h));c=f*c+i*z;h=sigmoid(W(x,h))*tanh(c)"
GRU = "i=sigmoid(W(x,h));f=1-i;z=tanh(W(x)+sigmoid(W(x,h))*W(h));c=f*h+i*z;h=c"
MOGRIFIER_LSTM = f"x=2*sigmoid(W(h))*x;h=2*sigmoid(W(x))*h;{LSTM}"
PTB_CELL = (
    "h=2*sigmoid(W(x))*h;x=2*sigmoid(W(h))*x;i=sigmoid(W(x,h)-1.5);f=1-i;z=tanh(W(x,h));c=f*c+i*z;"
    "h=sigmoid(W(x,h))*c;h=sigmoid(W(c)+1)*h"
)
"""The zoo's `ptb-cell`, which benchmarks/equations.py has found."""

REFERENCE_EQUATIONS = {"lstm": LSTM, "coupled_lstm": COUPLED_LSTM, "gru": GRU}
"""The reference cells that equations can express."""

X, H, C = range(3)
"""The numbers of the values that a step begins with: the input, the state and the memory."""

FUNCTIONS = ("sigmoid", "tanh", "relu", "norm")
ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_MOST_CHARACTERS = 1000


class Operation(NamedTuple):
    """Computes one value from the earlier values that it `reads`, which are given by number.

    Attributes:
        width: "units", "input", or "" for a number.
    """

    name: str
    reads: tuple[int, ...] = ()
    width: str = "units"
    number: float = 0.0


@dataclasses.dataclass(frozen=True)
class Equations:
    """Assignments that turn the input `x`, the state `h` and the memory `c` into the next ones.

    Each `W(a, b)` is a dense layer of its own, a·Wa + b·Wb + bias. It is as wide as the state, or
    as the input in an assignment to `x`. `norm` is layer normalisation without weights. If `c` is
    not read before it is assigned, there is no memory. The last `h` is the node's value.

    >>> lstm = Equations.parse(LSTM)
    >>> len(lstm.layers), lstm.states, lstm.weights(input_size=3, units=2)
    (4, 2, 48)

    Attributes:
        operations: Operation n gives value n. The first three stand for `X`, `H` and `C`.
        results: The values that become the state and, if there is one, the memory.
    """

    text: str
    operations: tuple[Operation, ...]
    results: tuple[int, ...]

    @staticmethod
    @functools.cache
    def parse(text: str) -> "Equations":
        if len(text) > _MOST_CHARACTERS:
            raise UserError(f"A node's equations may have at most {_MOST_CHARACTERS} characters.")
        try:
            statements = ast.parse(text.strip().lower()).body
        except (SyntaxError, ValueError) as error:
            raise UserError(f"The equations cannot be read: {error.args[0]}.") from None
        reader = _Reader()
        for statement in statements:
            reader.assign(statement)
        results = reader.results()
        lines = (ast.unparse(_Capital().visit(one)).replace(" ", "") for one in statements)
        return Equations(";".join(lines), tuple(reader.operations), results)

    @property
    def lines(self) -> list[str]:
        """The equations with spaces, for people to read."""
        return ast.unparse(ast.parse(self.text)).splitlines()

    @property
    def states(self) -> int:
        return len(self.results)

    @functools.cached_property
    def layers(self) -> list[int]:
        """The values of the dense layers. Those that read the unchanged input come first."""
        layers = [value for value, one in enumerate(self.operations) if one.name == "W"]
        return sorted(layers, key=lambda value: X not in self.operations[value].reads)

    def readers(self, source: int) -> list[int]:
        """Returns the dense layers that read a value. One matrix product serves them all."""
        return [layer for layer in self.layers if source in self.operations[layer].reads]

    @functools.cached_property
    def sources(self) -> list[int]:
        """The values that each step multiplies by a kernel. The input's products come before."""
        return [value for value in range(H, len(self.operations)) if self.readers(value)]

    @functools.cached_property
    def projected(self) -> list[int]:
        """The parts of a projected input: one for each layer, and the input if a step needs it."""
        is_needed = any(X in one.reads for one in self.operations if one.name != "W")
        return [*self.layers, *[X] * is_needed]

    def widths(self, values: list[int], input_size: int, units: int) -> list[int]:
        return [input_size if self.operations[one].width == "input" else units for one in values]

    def kernel_shape(self, source: int, input_size: int, units: int) -> tuple[int, int]:
        rows, *columns = self.widths([source, *self.readers(source)], input_size, units)
        return rows, sum(columns)

    def weights(self, input_size: int, units: int) -> int:
        kernels = (self.kernel_shape(one, input_size, units) for one in (X, *self.sources))
        return sum(map(math.prod, kernels)) + sum(self.widths(self.layers, input_size, units))


def are_equations(text: str) -> bool:
    """Tells a node's equations from the name of an activation."""
    return "=" in text and "(" in text


class _Capital(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name("W") if node.id == "w" else node


class _Reader:
    """Turns statements into operations. It only reads Python's syntax, and runs nothing."""

    def __init__(self) -> None:
        self.operations = [Operation("x", width="input"), Operation("h"), Operation("c")]
        self._values = {"x": X, "h": H, "c": C}
        self._assigned: dict[int, str] = {}

    def assign(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], expression) if name not in ("w", *FUNCTIONS):
                width = "input" if name == "x" else "units"
                self._values[name] = value = self._read(expression, width)
            case _:
                raise UserError(f"{ast.unparse(statement)!r} is no equation like 'z=tanh(W(x,h))'.")
        self._assigned[value] = name
        if name in ("x", "h", "c") and self.operations[value].width != width:
            raise UserError(f"{name} must keep its width. Pass other widths through W.")

    def results(self) -> tuple[int, ...]:
        if self._values["h"] == H:
            raise UserError("The equations must assign h, which is the node's value.")
        state = self._add("clip", [self._values["h"]])
        read = {value for one in self.operations for value in one.reads}
        results = (state, self._values["c"]) if C in read else (state,)
        if results[-1] == C:
            raise UserError("The equations read the memory c, but never assign it.")
        for value, name in {X: "x", **self._assigned}.items():
            if value not in read and value not in results:
                raise UserError(f"The equations never use the value of {name}.")
        return results

    def _read(self, expression: ast.expr, width: str) -> int:
        match expression:
            case ast.Name(name) if name in self._values:
                return self._values[name]
            case ast.Name(name):
                raise UserError(f"{name} is read before it is assigned.")
            case ast.Constant(int() | float() as number) if abs(number) < 1e9:
                self.operations.append(Operation("number", width="", number=float(number)))
                return len(self.operations) - 1
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                reads = [self._read(one, width) for one in (left, right)]
                return self._add(ARITHMETIC[type(operator)], reads)
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return self._add(name, [self._read(argument, width)])
            case ast.Call(ast.Name("w"), [_, *_] as arguments, []):
                reads = [self._read(one, width) for one in arguments]
                if len({one for one in reads if self.operations[one].width}) < len(reads):
                    raise UserError("W must read different values, and no number.")
                self.operations.append(Operation("W", tuple(reads), width))
                return len(self.operations) - 1
        raise UserError(
            f"{ast.unparse(expression)!r} is not allowed. An equation can have names, numbers, +, "
            f"-, *, W of some values, and {', '.join(FUNCTIONS)} of one."
        )

    def _add(self, name: str, reads: list[int]) -> int:
        widths = {self.operations[one].width for one in reads} - {""}
        if len(widths) != 1:
            raise UserError(
                f"{name} needs values of one width, and not only numbers. The input x has its own "
                "width, so write W(x) to combine it with the state."
            )
        self.operations.append(Operation(name, tuple(reads), widths.pop()))
        return len(self.operations) - 1
