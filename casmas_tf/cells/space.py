"""Search spaces: the cells of one size, alone or with the choices of the network around them."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence

from casmas_tf.cells import equations
from casmas_tf.cells.choice import cell_names, is_network
from casmas_tf.cells.spec import ACTIVATIONS, CellSpec
from casmas_tf.errors import UserError
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec
from casmas_tf.spaces.search_space import Choice, SearchSpace, Value

Options = Mapping[str, tuple[Value, ...]]

_OF_A_NODE, _ARCHITECTURE = ("parent", "activation", "equation"), "architecture"

_ON_X, _ON_H = "x=2*sigmoid(W(h))*x", "h=2*sigmoid(W(x))*h"
EQUATIONS = {
    "mogrifier": ("", _ON_X, _ON_H, f"{_ON_X};{_ON_H}", f"{_ON_H};{_ON_X}"),
    "write_gate": tuple(
        f"i=sigmoid({one})"
        for one in ("W(x,h)", "W(x,h)-1.5", "W(x,h,c)-1.5", "W(x)*W(h)", "norm(W(x,h))")
    ),
    "forget_gate": (
        *(f"f=sigmoid({one})" for one in ("W(x,h)+1", "W(x,h)+2.5", "W(x)+1", "W(x,h,c)+1")),
        "f=1-i",
    ),
    "candidate": (
        *("z=tanh(W(x,h))", "z=tanh(W(x))", "z=W(x)", "z=tanh(norm(W(x,h)))"),
        *(f"z=tanh(W(x){one})" for one in ("+sigmoid(W(x,h))*W(h)", "*(W(h)+1)")),
        "z=sigmoid(W(x,h))*tanh(W(x,h))",
    ),
    "memory": ("c=f*c+i*z", "c=f*h+i*z", "c=norm(f*c+i*z)"),
    "output": (
        *(f"h=sigmoid({one})*tanh(c)" for one in ("W(x,h)", "W(x)", "W(c)", "norm(W(x,h))")),
        *(f"h=sigmoid(W(x,h))*{one}" for one in ("c", "tanh(c)+W(x)")),
        "h=c",
    ),
    "second_output_gate": ("", *(f"h=sigmoid(W({one})+1)*h" for one in "chx")),
}
"""The wider space of node 0. Its equations are one option of each part, in this order."""

KNOWN_CELLS = (
    equations.PTB_CELL,
    equations.MOGRIFIER_LSTM,
    *equations.REFERENCE_EQUATIONS.values(),
)
"""The points of that space from which a search starts, best first."""

EQUATIONS_STRATEGY = "evolution"
"""The strategy that does best in that space, by benchmarks/replay.py."""


def cell_space(
    nodes: int, output: str = "leaves", state: str = "output", *, with_equations: bool = False
) -> SearchSpace:
    """Declares node 0's activation, and then each later node's parent and activation.

    >>> cell_space(nodes=3).sizes
    [4, 1, 4, 2, 4]

    Args:
        output: Which nodes every cell of the space averages into its output, as in `CellSpec`.
        state: What every cell carries to the next step, as in `CellSpec`.
        with_equations: Whether node 0 has `EQUATIONS` in place of an activation.
    """
    parts = enumerate(EQUATIONS.items() if with_equations else (), start=2 * nodes)
    choices = [Choice(part, "equation", options, column) for column, (part, options) in parts]
    for node in range(with_equations, nodes):
        if node:
            choices.append(Choice(f"node_{node}", "parent", tuple(range(node)), column=node))
        choices.append(Choice(f"node_{node}", "activation", ACTIVATIONS, column=nodes + node))
    return SearchSpace(tuple(choices), {"output": output, "state": state})


def model_space(
    options: Options, fixed: Choices, settings: ModelSearchSettings, *, with_equations: bool = False
) -> SearchSpace:
    """Declares a network's `options`, "nodes" among them. A pinned flag leaves only one option.

    Where equations are not searched, node 0 may still be the best that such a search has found.
    """
    pinned = {name: getattr(settings, name) for name in settings.pinned}
    options = {
        name: (pinned.pop(name),) if name in pinned else own for name, own in options.items()
    }
    shape = int(options["nodes"][-1]), settings.cell_output, settings.cell_state
    cells = cell_space(*shape, with_equations=with_equations)
    first = 1 + max(choice.column for choice in cells.choices)
    own = [Choice("network", *entry, column) for column, entry in enumerate(options.items(), first)]
    root, *later = cells.choices
    if not with_equations:
        root = dataclasses.replace(root, options=(*root.options, equations.PTB_CELL))
    return SearchSpace((*own, root, *later), {**cells.fixed, **fixed, **pinned})


def with_architectures(space: SearchSpace, names: Sequence[str], options: Options) -> SearchSpace:
    """Lets a model be one of these named networks with their `options`, in place of a cell."""
    first = 1 + max(choice.column for choice in space.choices)
    entries = enumerate({_ARCHITECTURE: ("", *names), **options}.items(), first)
    added = (Choice(_ARCHITECTURE, *entry, column) for column, entry in entries)
    return SearchSpace((*space.choices, *added), space.fixed)


def input_width(choices: Choices) -> int:
    """Returns the size of a word's vector in a network."""
    return int(choices.get("input_size") or choices["units"])


def cell_seconds(spec: MemberSpec) -> float:
    """Estimates what an encoder's cell adds to a training step for each token."""
    nodes = CellSpec.parse(spec["cell"]).cost_in_nodes
    return 0.7e-9 * (nodes + 1) * int(spec["choices"]["units"]) ** 2


def numbered_networks(members: Sequence[MemberSpec]) -> list[tuple[int, MemberSpec]]:
    """Returns the networks among a spec's members, each with its number for `check_network`."""
    return [(number, member) for number, member in enumerate(members, 1) if is_network(member)]


def check_network(member: MemberSpec, number: int, known: Options) -> None:
    """Like `check_choices`, for a network that must have a searched cell."""
    CellSpec.parse(member["cell"])
    check_choices(member, number, known)


def check_choices(member: MemberSpec, number: int, known: Options) -> None:
    """Raises a `UserError` for a choice that is missing, or whose value means nothing.

    A number need not be one of its `known` options.
    """
    for name, options in known.items():
        value = member["choices"].get(name)
        if isinstance(options[0], str | bool):
            expected, fits = " or ".join(map(json.dumps, options)), value in options
        elif isinstance(options[0], int):
            expected, fits = "a whole number above 0", isinstance(value, int) and value > 0
        else:
            most = 1 if name.endswith("dropout") else math.inf
            expected = f"a number from 0 up to {most}"
            fits = isinstance(value, int | float) and 0 <= value < most
        if not fits:
            raise UserError(
                f'In member {number}, "{name}" must be {expected}, but is {json.dumps(value)}.'
            )


def cell_at(space: SearchSpace, picks: Sequence[int]) -> CellSpec:
    """Returns the cell that a controller's picks stand for, in a space of `cell_space`."""
    return CellSpec.parse(member_at(space, picks)["cell"])


def member_at(space: SearchSpace, picks: Sequence[int]) -> MemberSpec:
    """Returns the model of a space that includes `cell_space`. A choice "nodes" shortens the cell.

    >>> member_at(cell_space(nodes=2), [0, 0, 1])["cell"]
    'tanh,0:relu'
    """
    values = [choice.options[pick] for choice, pick in zip(space.choices, picks, strict=True)]
    parents, activations, lines = ([values[i] for i in space.indices_of(n)] for n in _OF_A_NODE)
    activations[:0] = [";".join(str(line) for line in lines if line)] if lines else []
    choices = {**space.fixed, **{c.name: v for c, v in zip(space.choices, values, strict=True)}}
    nodes = int(choices.get("nodes", len(activations)))
    cell = CellSpec(
        tuple(map(str, activations[:nodes])),
        tuple(map(int, parents[: nodes - 1])),
        output=str(choices["output"]) if nodes > 1 else "leaves",
        state=str(choices["state"]),
    )
    named = choices.get(_ARCHITECTURE)
    unused = [] if named else [one.name for one in space.choices if one.part == _ARCHITECTURE]
    unused += [*_OF_A_NODE, _ARCHITECTURE, "nodes", "output", "state"]
    others = {name: value for name, value in choices.items() if name not in unused}
    return {"cell": str(named or cell), "choices": others, "weight": 1.0}


def picks_near(space: SearchSpace, cell_text: str, choices: Choices) -> list[int]:
    """The inverse of `member_at`. Where the space lacks the model's value, it takes the first."""
    if cell_text in cell_names():
        cell_text, choices = ACTIVATIONS[0], {**choices, _ARCHITECTURE: cell_text}
    cell = CellSpec.parse(cell_text)
    of_nodes = {
        **{(f"node_{n}", "activation"): name for n, name in enumerate(cell.activations)},
        **{(f"node_{node}", "parent"): parent for node, parent in cell.edges},
    }
    for part, options in EQUATIONS.items():
        used = (option for option in options if f";{option};" in f";{cell.equations};")
        of_nodes[part, "equation"] = max(used, key=len, default="")
    named = {**choices, "nodes": cell.nodes}
    values = [of_nodes.get((c.part, c.name), named.get(c.name)) for c in space.choices]
    return [
        choice.options.index(value) if value is not None and value in choice.options else 0
        for choice, value in zip(space.choices, values, strict=True)
    ]
