"""The classes from which one kind's models are built."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from casmas_tf.cells.choice import member_type
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.dataset import Description
from casmas_tf.errors import UserError
from casmas_tf.models.member import Member
from casmas_tf.models.objective import AnyEnsemble, AnyTask, Objective
from casmas_tf.models.preprocessor import Preprocessor
from casmas_tf.spaces.model_spec import MemberSpec, with_choices


class EarlierTask(NamedTuple):
    """A stored ensemble. Its `weights` are named as in `Ensemble.own_variables`."""

    name: str
    description: Description
    members: Sequence[MemberSpec]
    weights: Mapping[str, np.ndarray]

    def tuned_member(self, description: Description) -> MemberSpec | None:
        """Returns its best fine-tuned member, if a task so described has the same encoder."""
        ours, theirs = description.get("backbone"), self.description.get("backbone")
        places = [n for n, one in enumerate(self.members) if member_type(one["cell"]).is_fine_tuned]
        if not (places and ours and theirs and ours["digest"] == theirs["digest"]):
            return None
        place = max(places, key=lambda place: self.members[place]["weight"])
        return with_choices(
            {**self.members[place], "weight": 1.0}, reads=self.name, read_member=place
        )

    def weights_for(self, member: Member) -> dict[str, np.ndarray]:
        """Returns the weights of the member that this one reads, under the names that both have."""
        prefix = f"member_{member.choices['read_member']}/"
        names = (name for name in member.stored_variables if prefix + name in self.weights)
        return {name: self.weights[prefix + name] for name in names}

    def start(self, member: Member) -> None:
        for name, values in self.weights_for(member).items():
            member.stored_variables[name].assign(values)

    def without(self, *beginnings: str) -> "EarlierTask":
        """Leaves out each member's weights whose names begin so."""
        named = self.weights.items()
        kept = {n: values for n, values in named if not n.partition("/")[2].startswith(beginnings)}
        return self._replace(weights=kept)


class Grown(NamedTuple):
    """A `model` that has taken more rows or other classes, and its `sums`."""

    model: EarlierTask
    sums: Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class ModelParts:
    """What a kind gives to `Ensemble`. The last three fields serve continual learning.

    Attributes:
        preprocessor: Takes the description, the shared weights of a lone network or else None, and
            the dataset if the model is about to be trained or scored.
        members: The class for each name of a `MemberType`, or of a reference cell. A kind with
            several objectives may give several, and the first that feeds the objective is taken.
        lone_members: Those classes that differ for a lone network on the shared weights.
        building_on: Looks among earlier tasks for one that is worth reading. It returns the task,
            now able to train the members that read the earlier task, and those members: a linear
            model, networks with the best first, and the fine-tuned member for a change to go on.
            Each has the earlier task's name as its choice "reads", and the task's `earlier` can
            `start` it. The linear model's choice "explained" is the share of a constant answer's
            loss that the earlier task's answers remove. The list is empty if no task is related.
        share_equal_weights: Makes models that have not been called yet use one variable for all
            weights that are equal, so that their joint export holds each only once.
        sums_of: Returns the arrays from which `--add_to` goes on, without the task's rows. It is
            told whether the model was chosen under a limit on its size or latency.
    """

    preprocessor: Callable[[Any, SharedWeights | None, Any], Preprocessor]
    objective: Callable[[Any], Objective]
    members: Mapping[str, type[Member] | tuple[type[Member], ...]]
    lone_members: Mapping[str, type[Member]] = dataclasses.field(default_factory=dict)
    building_on: Callable[[AnyTask, Sequence[EarlierTask]], tuple[AnyTask, list[MemberSpec]]] = (
        lambda task, earlier: (task, [])
    )
    share_equal_weights: Callable[[Sequence[AnyEnsemble]], None] = lambda models: None
    sums_of: Callable[[AnyTask, bool], Mapping[str, np.ndarray]] = lambda task, is_limited: {}

    def member_class(self, cell: str, objective: Objective, *, is_lone: bool) -> type[Member]:
        sort = member_type(cell)
        classes = {**self.members, **(self.lone_members if is_lone else {})}
        offered = classes.get(cell) or classes.get(sort.name, sort.member or ())
        for member in offered if isinstance(offered, tuple) else [offered]:
            if isinstance(objective, member.feeds):
                return member
        raise UserError(f"{cell} cannot learn {objective.description['task']}.")
