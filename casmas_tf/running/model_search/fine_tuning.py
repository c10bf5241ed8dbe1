"""Decides which slices of the pretrained encoder a search fine-tunes, and for how long."""

import math
import time
import timeit
from collections.abc import Sequence
from typing import TypedDict, cast

import tensorflow as tf

from casmas_tf.backbone.model import Sequences
from casmas_tf.backbone.record import Slice
from casmas_tf.cells.member_types import FROZEN_HEAD
from casmas_tf.kinds.abilities import ReadsBackbone
from casmas_tf.kinds.registry import require
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.planning.fine_tuning import ADVERSARIAL_COST, tuning_recipe, without_adversary
from casmas_tf.running.model_search import slice_search
from casmas_tf.running.model_search.members import epoch_steps
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_ENCODING_SHARE, _FEWEST_HEAD_EXAMPLES, _MOST_HEAD_EXAMPLES = 0.3, 2000, 30_000
# A step keeps about 130 bytes for each number in its layers' states, so this is 470 MB.
_MOST_STATES_A_STEP, _SMALLEST_BATCH = 3_600_000, 4
_SHARE_OF_TWO = 0.6  # A second fine-tuning runs only if each needs this share of that or less.
_REFIT_EPOCHS = 1.5  # With few rows, a fine-tuning ends with a pass that is about so long.
_TIMED_TOKENS, _STEP_TO_ENCODING = 512, 4.0


class Planned(TypedDict):
    """Members whose sizes follow from a clock. A run stores them, so that resuming is exact."""

    members: list[MemberSpec]


def recipe(tasks: Sequence[Task], part: Slice | None = None) -> MemberSpec:
    """Returns the `tuning_recipe` of these tasks. Long texts get smaller batches."""
    architecture = tasks[0].description["backbone"]["architecture"]
    member = tuning_recipe([task.data for task in tasks], architecture, part)
    size, rate = int(member["choices"]["batch_size"]), float(member["choices"]["learning_rate"])
    while _memory_share(tasks, member) > 1 and size > _SMALLEST_BATCH:
        size, rate = size // 2, float(f"{rate * 0.7:.2g}")
        member = with_choices(member, batch_size=size, learning_rate=rate)
    return member


def _memory_share(tasks: Sequence[Task], member: MemberSpec) -> float:
    """Returns the share of its allowed memory that a step of the whole encoder takes."""
    architecture = tasks[0].description["backbone"]["architecture"]
    tuned = cast(type[TunedMember], tasks[0].member_class(member))
    tokens = int(member["choices"]["batch_size"]) * max(map(tuned.tokens_an_example, tasks))
    return tokens * architecture["layers"] * architecture["width"] / _MOST_STATES_A_STEP


def within_seconds(tasks: Sequence[Task], member: MemberSpec, seconds: float) -> MemberSpec:
    """Shortens a fine-tuning until its work on all tasks is at most `seconds`.

    One that is cut short would not overfit, so it spends no time on adversarial steps.
    """
    choices = member["choices"]
    size, epochs = int(choices["batch_size"]), int(choices["epochs"])
    longest = max(epoch_steps(task, member) for task in tasks)
    step = size * sum(task.seconds_an_example(member) for task in tasks)
    cost = ADVERSARIAL_COST if choices.get("adversarial") else 1
    refits = any(task.validation.crossed for task in tasks)
    if seconds >= cost * (epochs + _REFIT_EPOCHS * refits) * longest * step:
        return member
    # The last pass over all rows is then limited to an epoch's steps too.
    member, steps = without_adversary(member), max(int(seconds / step), 1 + refits)
    epochs = min(max(math.ceil(steps / longest) - refits, 1), int(member["choices"]["epochs"]))
    return with_choices(member, epochs=epochs, epoch_steps=steps // (epochs + refits))


def heads(tasks: Sequence[Task], seconds: float) -> Planned:
    """Returns the heads on the frozen encoder. With too many rows to encode, they take a sample."""
    kind = require(tasks[0].data.kind, ReadsBackbone, "A head on the frozen encoder")
    members: list[MemberSpec] = [
        {"cell": FROZEN_HEAD.name, "choices": choices, "weight": 1.0}
        for choices in kind.frozen_heads([task.data for task in tasks])
    ]
    most = _MOST_HEAD_EXAMPLES
    if seconds < math.inf:
        encoding = sum(task.seconds_an_example(recipe(tasks)) for task in tasks) / 3
        most = min(most, int(_ENCODING_SHARE * seconds * work_a_second(tasks[0]) / encoding))
    if max(most, _FEWEST_HEAD_EXAMPLES) < max(task.size("train") for task in tasks):
        members = [with_choices(one, examples=max(most, _FEWEST_HEAD_EXAMPLES)) for one in members]
    return {"members": members}


def planned(
    tasks: Sequence[Task],
    trials: Trials,
    settings: ModelSearchSettings,
    seconds: float,
    given: MemberSpec | None = None,
) -> Planned:
    """Returns the fine-tunings worth so many seconds of this machine, or shortens the `given`."""
    ends = time.monotonic() + seconds
    speed = work_a_second(tasks[0]) if seconds < math.inf else 1.0
    if given:
        members = [given]
    else:
        members = slice_search.within_limits(tasks, trials, recipe(tasks), settings, seconds, speed)
    if not given and len(members) == 1 and _memory_share(tasks, members[0]) <= _SHARE_OF_TWO:
        kind = require(tasks[0].data.kind, ReadsBackbone, "Fine-tuning")
        others = kind.other_tunings([task.data for task in tasks])
        members += [with_choices(members[0], **choices) for choices in others]
    if seconds == math.inf or not members:
        return {"members": members}

    def work_of_each(count: int) -> float:
        """The validation and test splits are answered too, at a third of the cost of training."""
        answers = sum(
            (task.size("validation") + task.size("test") / 3) * task.seconds_an_example(members[0])
            for task in tasks
        )
        return (ends - time.monotonic()) * speed / count - answers

    if any(within_seconds(tasks, one, work_of_each(len(members))) != one for one in members):
        work = work_of_each(1)  # One whole fine-tuning is better than two short ones.
        members = [within_seconds(tasks, members[0], work)] if work > 0 else []
    return {"members": members}


def work_a_second(task: Task) -> float:
    """Measures how much of what `seconds_an_example` estimates this machine trains in a second."""
    backbone = task.preprocessor.backbone
    length = math.ceil(task.description["backbone"]["mean_tokens"])
    lengths = tf.fill([max(_TIMED_TOKENS // length, 1)], length)

    @tf.function(autograph=False)
    def encode(lengths: tf.Tensor) -> tf.Tensor:
        ids = tf.zeros([tf.reduce_sum(lengths)], tf.int32)
        return Sequences(backbone, ids, lengths).states(len(backbone.layers))

    seconds = min(timeit.repeat(lambda: encode(lengths), number=1, repeat=5))
    work = Slice.whole(backbone.architecture).training_seconds(backbone.architecture)
    return len(lengths) * length * work / (_STEP_TO_ENCODING * seconds)
