"""Divides the few weights that a task may add to a shared encoder among its members."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from casmas_tf.backbone.record import ChangeRanks
from casmas_tf.cells.choice import linear_member
from casmas_tf.errors import UserError
from casmas_tf.export.saved_models import float_count
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_SHARE_OF_THE_ENCODER, _FEWEST_WEIGHTS = 0.02, 100_000
_OF_THE_CHANGE, _OF_THE_HEADS = 0.6, 0.15
_MOST_RANK = 8
_LEAST_OF_THE_ROOM = 0.25  # What the change of a task with very few tokens may use.
_LONG, _SMALL_BATCH = 60, 8

FEW_EXAMPLES = 1000
"""From so few, a fresh network or a long training adds nothing to what a relative has taught.

Their validation split is also too small to tell that reading the relative does harm.
"""


class Rooms(NamedTuple):
    """The members that fit, and the weights that they leave to the `linear` path and networks."""

    linear: int
    heads: Sequence[MemberSpec]
    change: MemberSpec


def rooms_of(task: Task, heads: Sequence[MemberSpec], earlier: MemberSpec | None) -> Rooms:
    """`earlier` is the fine-tuned member of a related task, as `building_on` offers it."""
    backbone = task.preprocessor.backbone
    encoder = float_count(backbone.weights(len(backbone.layers)))
    total = max(int(_SHARE_OF_THE_ENCODER * encoder), _FEWEST_WEIGHTS)
    change, taken = _change(task, earlier, int(_OF_THE_CHANGE * total))
    kept, left = list[MemberSpec](), int(_OF_THE_HEADS * total)
    for head in heads:
        if (size := _own_weights(task, head)) <= left:
            kept.append(head)
            left, taken = left - size, taken + size
    if not task.within(linear_member(), total - taken):
        raise UserError(
            f"{task.name} has too many outputs for the {total:,} weights that a task may add to "
            "the shared encoder. Learn it with casmas search, and continue from that run."
        )
    return Rooms(total - taken, kept, change)


def _own_weights(task: Task, member: MemberSpec) -> int:
    """Counts a new member's weights, without those of the pretrained encoder."""
    model = task.with_members([member])
    return model.weight_count - float_count(model.frozen_weights)


def _change(task: Task, earlier: MemberSpec | None, room: int) -> tuple[MemberSpec, int]:
    """Returns the member that trains a change, and the most weights that it adds."""
    member = fine_tuning.recipe([task])
    width = task.description["backbone"]["architecture"]["width"]
    recipe = cast(type[TunedMember], task.member_class(member)).change_recipe
    member = with_choices(member, rank=1, change_rate=recipe.rate * min(384 / width, 1))
    member = with_choices(member, sparsity=recipe.sparsity, orthogonal=True)
    small_batch = min(int(member["choices"]["batch_size"]), _SMALL_BATCH)
    in_small_batches = functools.partial(with_choices, batch_size=small_batch, contrastive=0.0)
    if earlier:
        member = with_choices(member, **ChangeRanks.continuing(earlier["choices"]))
        if task.size("train") < FEW_EXAMPLES and task.validation.crossed:
            member = in_small_batches(member, epochs=1)
    built = task.with_members([member]).members[0]
    if built.tokens_an_example(task) > _LONG:
        member = in_small_batches(member, by_length=True)
    of_a_rank = float_count([built.layers.new.change.values])
    head = float_count(v for n, v in built.variables.items() if n not in built.layers.variables)
    tokens = task.size("train") * built.tokens_an_example(task)
    share = np.clip(math.sqrt(tokens / recipe.many_tokens), _LEAST_OF_THE_ROOM, 1)
    most = max(int(share * (room - head)), of_a_rank)
    rank = min(math.ceil(1.5 * most / of_a_rank), _MOST_RANK, width // 4)
    return with_choices(member, rank=rank, room=most), head + most
