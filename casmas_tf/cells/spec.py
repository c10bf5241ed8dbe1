"""The description of a cell: which node feeds which, through what activation."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.cells.equations import Equations, are_equations
from casmas_tf.errors import UserError, suggestion

# An activation's position is its code in architecture tensors and in stored controllers.
ACTIVATIONS = ("tanh", "relu", "sigmoid", "identity")
OPTIONS = {"output": ("leaves", "all"), "state": ("output", "last")}
FORMAT = 1
# Nodes of relu and identity grow without bound on long inputs. Each element is clipped by itself,
# because a norm would couple units that belong to different tasks.
CLIP = 10.0

_EXPECTED = (
    "Expected node 0's activation or equations, then parent:activation for each later node, "
    "as in 'tanh,0:relu,0:identity'."
)


@dataclasses.dataclass(frozen=True)
class CellSpec:
    """A cell as a tree of gated nodes.

    Node 0 reads the input and the state. Each later node reads one earlier node, its parent.

    >>> spec = CellSpec.parse("tanh,0:relu,0:identity")
    >>> spec.parents, spec.leaves
    ((0, 0), (1, 2))
    >>> print(spec.tree())
    0 tanh
    ├── 1 relu → output
    └── 2 identity → output

    In place of its activation, node 0 can have equations, as the manual describes. They can
    keep a memory `c` beside the state `h`.

    >>> print(CellSpec.parse("c = c + tanh(W(x, h)); h = sigmoid(W(x)) * norm(c), 0:relu"))
    c=c+tanh(W(x,h));h=sigmoid(W(x))*norm(c),0:relu

    Attributes:
        activations: One for each node. The first may be the text of equations.
        parents: One for each node after the first: `parents[0]` is the parent of node 1.
        output: The nodes whose mean is the output: the "leaves", or "all" after the first.
        state: What is carried to the next step: the "output", or the "last" node.
    """

    activations: tuple[str, ...]
    parents: tuple[int, ...] = ()
    output: str = "leaves"
    state: str = "output"

    def __post_init__(self) -> None:
        object.__setattr__(self, "activations", tuple(self.activations))
        object.__setattr__(self, "parents", tuple(self.parents))
        if not self.activations:
            raise UserError("A cell needs at least one node.")
        if len(self.parents) != self.nodes - 1:
            raise UserError(
                f"A cell of {self.nodes} nodes needs {self.nodes - 1} parents, "
                f"but has {len(self.parents)}."
            )
        if self.equations:
            text = Equations.parse(self.equations).text
            object.__setattr__(self, "activations", (text, *self.activations[1:]))
        for node, activation in enumerate(self.activations):
            if node or not self.equations:
                _check_choice(f"The activation of node {node}", activation, ACTIVATIONS)
        for node, parent in self.edges:
            if type(parent) is not int or not 0 <= parent < node:
                raise UserError(
                    f"The parent of node {node} must be an earlier node, from 0 to {node - 1}, "
                    f"but is {parent!r}."
                )
        for option, values in OPTIONS.items():
            _check_choice(f"The option {option}", getattr(self, option), values)
        if self.output == "all" and self.nodes == 1:
            raise UserError("output=all averages the nodes after the first, so it needs two nodes.")

    @property
    def nodes(self) -> int:
        return len(self.activations)

    @property
    def equations(self) -> str:
        """Those of node 0, or "" for a cell of the paper's space."""
        return self.activations[0] if are_equations(str(self.activations[0])) else ""

    @property
    def equation_lines(self) -> list[str]:
        return Equations.parse(self.equations).lines if self.equations else []

    @property
    def labels(self) -> tuple[str, ...]:
        """Each node's activation, or the word "equations"."""
        return ("equations", *self.activations[1:]) if self.equations else self.activations

    @property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """The pair (node, parent) of each node after the first."""
        return tuple(enumerate(self.parents, start=1))

    @property
    def leaves(self) -> tuple[int, ...]:
        return tuple(node for node in range(self.nodes) if node not in self.parents)

    @property
    def output_nodes(self) -> tuple[int, ...]:
        """The nodes whose mean is the output."""
        return self.leaves if self.output == "leaves" else tuple(range(1, self.nodes))

    @property
    def state_nodes(self) -> tuple[int, ...]:
        """The nodes whose mean is the next state."""
        return self.output_nodes if self.state == "output" else (self.nodes - 1,)

    @property
    def nonlinear_nodes(self) -> int:
        """The number of nodes whose activation is not the identity."""
        return self.nodes - self.activations.count("identity")

    def weights(self, input_size: int, units: int) -> int:
        """Counts the weights of one direction.

        >>> CellSpec.parse("tanh,0:relu").weights(input_size=3, units=2)
        32
        """
        later = 2 * units * units * (self.nodes - 1)
        if self.equations:
            return later + Equations.parse(self.equations).weights(input_size, units)
        return later + 2 * units * (input_size + units + 1)

    @property
    def cost_in_nodes(self) -> float:
        """A node of the paper has two dense layers. Equations count by how many they have."""
        first = len(Equations.parse(self.equations).layers) / 2 if self.equations else 1
        return first + self.nodes - 1

    def unnumbered(self, node: int = 0) -> str:
        """A text that is the same for cells that differ only in the numbering of their nodes.

        >>> CellSpec.parse("tanh,0:relu,0:identity").unnumbered()
        'tanh(identity+*(),relu+*())'
        """
        marks = "+" if node in self.output_nodes else ""
        marks += "*" if node in self.state_nodes else ""
        children = sorted(map(self.unnumbered, self.children(node)))
        return f"{self.activations[node]}{marks}({','.join(children)})"

    def __str__(self) -> str:
        parts = [self.activations[0]]
        parts += [f"{parent}:{self.activations[node]}" for node, parent in self.edges]
        for option, (default, *_) in OPTIONS.items():
            if getattr(self, option) != default:
                parts.append(f"{option}={getattr(self, option)}")
        return ",".join(parts)

    @classmethod
    def parse(cls, text: str) -> CellSpec:
        """Reads a spec in text form, such as "tanh,0:relu,1:tanh,output=all".

        Raises `UserError` if the text is not a valid spec.
        """
        # Only equations have brackets, and the commas among those part no nodes.
        first, *rest = (part.strip() for part in re.split(r",(?!.*\))", text.lower(), flags=re.S))
        activations, parents = [first], []
        options: dict[str, str] = {}
        try:
            for part in rest:
                if node := re.fullmatch(r"(-?[0-9]{1,9})\s*:\s*(\w+)", part):
                    parents.append(int(node[1]))
                    activations.append(node[2])
                elif option := re.fullmatch(r"(\w+)\s*=\s*(\w+)", part):
                    _check_choice("An option", option[1], tuple(OPTIONS))
                    if options.setdefault(option[1], option[2]) != option[2]:
                        raise UserError(f"The option {option[1]} is given twice.")
                else:
                    raise UserError(f"{part!r} is neither a node nor an option.")
            return cls(tuple(activations), tuple(parents), **options)
        except UserError as error:
            raise UserError(f"Bad cell spec {text!r}: {error} {_EXPECTED}") from None

    def to_json(self) -> str:
        """Returns the contents of a cell's `.json` file."""
        return cell_to_json(str(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> CellSpec:
        return cls.parse(cell_in_json(text))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> CellSpec:
        try:
            return cls.from_json(Path(path).read_bytes())
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    def tree(self, notes: Mapping[int, str] | None = None) -> str:
        """Draws the cell as lines of text.

        `notes` maps a node to a remark that is shown beside it.
        """

        def lines(node: int) -> list[str]:
            roles = ["output"] if node in self.output_nodes else []
            roles += ["state"] if self.state == "last" and node in self.state_nodes else []
            note = f" ({notes[node]})" if notes and node in notes else ""
            result = [f"{node} {self.labels[node]}{note}"]
            result[0] += f" → {', '.join(roles)}" if roles else ""
            children = self.children(node)
            stem = "│   " if children else "    "
            result += [] if node else [stem + line for line in self.equation_lines]
            for child in children:
                branch, stem = ("└── ", "    ") if child == children[-1] else ("├── ", "│   ")
                head, *tail = lines(child)
                result += [branch + head, *(stem + line for line in tail)]
            return result

        return "\n".join(lines(0))

    def children(self, node: int) -> list[int]:
        return [child for child, parent in self.edges if parent == node]

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Writes a picture of the cell. The extension selects the format: .png, .svg or .pdf."""
        from casmas_tf.cells.drawing import cell_figure  # Matplotlib takes a second to import.

        cell_figure(self).savefig(path)


def edge_marks(cells: Mapping[str, CellSpec]) -> dict[str, dict[int, str]]:
    """Marks the edge into each node of the later cells: "kept" if an earlier cell has it, or "new".

    >>> a, b = CellSpec.parse("tanh,0:relu,0:relu"), CellSpec.parse("relu,0:tanh,1:relu")
    >>> edge_marks({"a": a, "b": b})
    {'a': {}, 'b': {1: 'kept', 2: 'new'}}
    """
    seen: set[tuple[int, int]] = set()
    marks: dict[str, dict[int, str]] = {}
    for name, cell in cells.items():
        later = cell.edges if marks else ()
        marks[name] = {edge[0]: "kept" if edge in seen else "new" for edge in later}
        seen.update(cell.edges)
    return marks


def cell_to_json(cell: str) -> str:
    return json.dumps({"format": FORMAT, "cell": cell}, indent=2) + "\n"


def cell_in_json(text: str | bytes) -> str:
    """The spec, or the name of a reference cell, that a `cell.json` holds."""
    expected = 'Expected JSON like {"format": 1, "cell": "tanh,0:relu"}.'
    try:
        stored = json.loads(text)
    except ValueError as error:
        raise UserError(f"Not a cell file ({error}). {expected}") from None
    if not isinstance(stored, dict) or not isinstance(stored.get("cell"), str):
        raise UserError(f"Not a cell file. {expected}")
    if stored.get("format", FORMAT) != FORMAT:
        raise UserError(
            f"The cell file has format {stored['format']!r}, and this casmas reads format "
            f"{FORMAT}. Upgrade casmas."
        )
    return str(stored["cell"])


def _check_choice(subject: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(
            f"{subject} must be one of {', '.join(choices)}, but is {value!r}."
            + suggestion(str(value), choices)
        )
