"""Starts a later task's members from the weights of an earlier task."""

import copy
from collections.abc import Sequence

from casmas_tf.cells.choice import linear_member, member_type
from casmas_tf.cells.member_types import FINE_TUNED, LINEAR_MODEL, NETWORK
from casmas_tf.kinds.reading.space import STATES, tuning_choices
from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_OF_A_SEARCH = ("trial", "epochs", "epoch_steps", "examples", "explained")

_Offer = tuple[Task, list[MemberSpec]]


def building_on(task: Task, earlier: Sequence[EarlierTask]) -> _Offer:
    """Members for spans start from the weights of the earlier task that answers this one best."""
    keys = ("kind", "form", "encoder")
    offers = [
        _starting_from(task, other)
        for other in earlier
        if task.description["form"] == "spans"
        and all(other.description.get(key) == task.description.get(key) for key in keys)
    ]
    return max(offers, key=lambda offer: offer[1][0]["choices"]["explained"], default=(task, []))


def _starting_from(task: Task, other: EarlierTask) -> _Offer:
    """Offers the linear path, which may start at zero, a fine-tuned encoder and the first network.

    The task's `earlier` maps each of those types of member to its weights.
    """
    task, by_type = copy.copy(task), {LINEAR_MODEL: linear_member()}
    task.earlier = {}
    records = [one.get("backbone") for one in (task.description, other.description)]
    digests = {record and record["digest"] for record in records}
    dropped = (*_OF_A_SEARCH, "backbone") if len(digests) > 1 else _OF_A_SEARCH
    places = sorted(enumerate(other.members), key=lambda one: one[1]["cell"] != FINE_TUNED.name)
    for place, spec in places:
        sort, prefix = member_type(spec["cell"]), f"member_{place}/"
        if len(digests) > 1 and (sort is FINE_TUNED or spec["choices"].get("tokens") == STATES):
            continue
        if sort in (LINEAR_MODEL, FINE_TUNED, NETWORK) and sort not in task.earlier:
            choices = {k: v for k, v in spec["choices"].items() if k not in dropped}
            choices |= tuning_choices([task.data]) if sort is FINE_TUNED else {}
            by_type[sort] = {**spec, "choices": choices, "weight": 1.0}
            task.earlier[sort] = {
                name.removeprefix(prefix): values
                for name, values in other.weights.items()
                if name.startswith(prefix)
            }
    specs = [with_choices(spec, reads=other.name) for spec in by_type.values()]
    outputs = task.with_members(specs[-1:]).validation_outputs()
    loss = task.validation.candidates([outputs]).blend([0]).loss
    constant_loss, _ = task.validation.loss(0 * outputs)
    return task, [with_choices(specs[0], explained=1 - loss / (constant_loss or 1)), *specs[1:]]
