"""The cells of one size as a search space."""

from collections.abc import Sequence

from casmas_tf.cells.spec import ACTIVATIONS, CellSpec
from casmas_tf.spaces.model_spec import Choices, Member
from casmas_tf.spaces.search_space import Choice, SearchSpace

_OF_A_NODE = ("parent", "activation")


def cell_space(nodes: int, output: str = "leaves", state: str = "output") -> SearchSpace:
    """Declares node 0's activation, and then each later node's parent and activation.

    >>> cell_space(nodes=3).sizes
    [4, 1, 4, 2, 4]

    Args:
        output, state: The options that all cells of the space have, as in `CellSpec`.
    """
    choices = []
    for node in range(nodes):
        if node:
            choices.append(Choice(f"node_{node}", "parent", tuple(range(node)), column=node))
        choices.append(Choice(f"node_{node}", "activation", ACTIVATIONS, column=nodes + node))
    return SearchSpace(tuple(choices), {"output": output, "state": state})


def cell_at(space: SearchSpace, picks: Sequence[int]) -> CellSpec:
    """Returns the cell that a controller's picks stand for, in a space of `cell_space`."""
    return CellSpec.parse(member_at(space, picks)["cell"])


def member_at(space: SearchSpace, picks: Sequence[int]) -> Member:
    """Returns the model of a space that includes `cell_space`. A choice "nodes" shortens the cell.

    >>> member_at(cell_space(nodes=2), [0, 0, 1])["cell"]
    'tanh,0:relu'
    """
    values = [choice.options[pick] for choice, pick in zip(space.choices, picks, strict=True)]
    parents, activations = ([values[i] for i in space.indices_of(name)] for name in _OF_A_NODE)
    choices = {**space.fixed, **{c.name: v for c, v in zip(space.choices, values, strict=True)}}
    nodes = int(choices.get("nodes", len(activations)))
    cell = CellSpec(
        tuple(map(str, activations[:nodes])),
        tuple(map(int, parents[: nodes - 1])),
        output=str(choices["output"]) if nodes > 1 else "leaves",
        state=str(choices["state"]),
    )
    others = {
        k: v for k, v in choices.items() if k not in (*_OF_A_NODE, "nodes", "output", "state")
    }
    return {"cell": str(cell), "choices": others, "weight": 1.0}


def picks_near(space: SearchSpace, cell_text: str, choices: Choices) -> list[int]:
    """The inverse of `member_at`. Where the space lacks the model's value, it takes the first."""
    cell = CellSpec.parse(cell_text)
    of_nodes = {
        **{(f"node_{n}", "activation"): name for n, name in enumerate(cell.activations)},
        **{(f"node_{node}", "parent"): parent for node, parent in cell.edges},
    }
    named = {**choices, "nodes": cell.nodes}
    values = [of_nodes.get((c.part, c.name), named.get(c.name)) for c in space.choices]
    return [
        choice.options.index(value) if value is not None and value in choice.options else 0
        for choice, value in zip(space.choices, values, strict=True)
    ]
