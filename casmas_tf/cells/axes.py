"""Labels for the axes of a variable, so that weights can be copied between sizes of model."""

import enum
from collections.abc import Sequence


class Role(enum.Enum):
    """What an axis runs over. An axis over units may concatenate several copies of the units."""

    READS = "the units whose values are multiplied by these weights"
    WRITES = "the units that the product goes to"
    EDGES = "every possible edge"
    FIXED = "something of the same size in every task"


Axes = Sequence[Role | Sequence[str]]
"""For each axis its role, or the name of each position, such as a word or a class."""
