"""The cells of one size as a search space."""

from casmas_tf.cells.spec import ACTIVATIONS
from casmas_tf.spaces.search_space import Choice, SearchSpace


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
