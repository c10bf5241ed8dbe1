"""The decisions that a search makes, declared once for every strategy and report to read."""

import dataclasses
from collections.abc import Mapping
from typing import TypeAlias

Value: TypeAlias = bool | int | float | str


@dataclasses.dataclass(frozen=True)
class Choice:
    """One decision, such as the activation of node 2.

    Attributes:
        part: The part of the model that is decided on, such as "node_2".
        name: What is decided about that part, such as "activation".
        options: The possible values. Strategies refer to an option by its index, called a pick.
        column: The column of random numbers that this choice reads when models are sampled
            uniformly. Because it is fixed, reordering the choices changes no seeded result.
    """

    part: str
    name: str
    options: tuple[Value, ...]
    column: int


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """All the models that a search may choose from.

    >>> space = SearchSpace((Choice("pooling", "method", ("max", "mean"), column=0),))
    >>> space.sizes, space.indices_of("method")
    ([2], [0])

    Attributes:
        choices: The decisions, in the order in which the controller makes them.
        fixed: Named values that are the same for every model of the space.
    """

    choices: tuple[Choice, ...]
    fixed: Mapping[str, Value] = dataclasses.field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        """The number of options of each choice."""
        return [len(choice.options) for choice in self.choices]

    def indices_of(self, name: str) -> list[int]:
        """Returns the positions in `choices` of the choices with this name."""
        return [index for index, choice in enumerate(self.choices) if choice.name == name]
