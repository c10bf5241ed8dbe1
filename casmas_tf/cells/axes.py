"""What each axis of a variable runs over. This lets weights move between models of other sizes."""

import enum
from collections.abc import Sequence


class Role(enum.Enum):
    """An axis over the cell's units may hold several runs of them, laid end to end."""

    READS = "the units whose values are multiplied by these weights"
    WRITES = "the units that the product goes to"
    EDGES = "every possible edge"
    FIXED = "something of the same size in every task"


Axes = Sequence[Role | Sequence[str]]
"""For each axis its role, or the name of each position, such as a word or a class."""
