"""Starts a later tagger from what an earlier one has made of the pretrained encoder."""

import copy
from collections.abc import Sequence
from typing import Any

from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec

_BY_TAG = ("head_kernel", "head_bias", "shape_scores", "transitions")


def building_on(task: Task, earlier: Sequence[EarlierTask]) -> tuple[Task, list[MemberSpec]]:
    """Implements `ModelParts.building_on`. It takes the latest tagger with the most equal tags.

    Any tagger will do, because a sentence encoder must first learn to say more of each word.
    """

    def tags_of(other: Any) -> list[str]:
        return list(other.description["tags"])

    same_kind = (one for one in reversed(earlier) if one.description["kind"] == task.data.kind)
    offers = [(one, tuned) for one in same_kind if (tuned := one.tuned_member(task.description))]
    if not offers:
        return task, []
    other, tuned = max(offers, key=lambda offer: len({*tags_of(offer[0])} & {*tags_of(task)}))
    task = copy.copy(task)
    task.earlier = other if tags_of(other) == tags_of(task) else other.without(*_BY_TAG)
    return task, [tuned]
