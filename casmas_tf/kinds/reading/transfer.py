"""Starts a later task's members from the weights of an earlier task."""

import copy
from collections.abc import Sequence

from casmas_tf.cells.choice import linear_member, member_type
from casmas_tf.cells.member_types import LINEAR_MODEL, NETWORK, MemberType
from casmas_tf.kinds.reading.space import STATES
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
    """Offers the linear path, which may start at zero, the first network and a fine-tuned encoder.

    The last of those is judged on this task.
    """
    task, by_type = copy.copy(task), dict[MemberType, MemberSpec]()
    task.earlier, tuned = other, other.tuned_member(task.description)
    records = [one.get("backbone") for one in (task.description, other.description)]
    is_same = len({record and record["digest"] for record in records}) == 1
    dropped = _OF_A_SEARCH if is_same else (*_OF_A_SEARCH, "backbone")
    for place, spec in enumerate(other.members):
        sort = member_type(spec["cell"])
        if sort in (LINEAR_MODEL, NETWORK) and (is_same or spec["choices"].get("tokens") != STATES):
            choices = {k: v for k, v in spec["choices"].items() if k not in dropped}
            choices["read_member"] = place
            by_type.setdefault(sort, {**spec, "choices": choices, "weight": 1.0})
    offered = [
        by_type.pop(LINEAR_MODEL, linear_member()),
        *by_type.values(),
        *filter(None, [tuned]),
    ]
    specs = [with_choices(spec, reads=other.name) for spec in offered]
    judged = task.with_members(specs[-1:])
    if tuned:  # It is finished, so it does not start itself.
        task.earlier.start(judged.members[0])
    outputs = judged.validation_outputs()
    loss = task.validation.candidates([outputs]).blend([0]).loss
    constant_loss, _ = task.validation.loss(0 * outputs)
    return task, [with_choices(specs[0], explained=1 - loss / (constant_loss or 1)), *specs[1:]]
