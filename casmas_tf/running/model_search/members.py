"""Trains the members of an ensemble, and puts them together."""

import dataclasses
import gc
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from casmas_tf.cells.choice import is_network, member_type
from casmas_tf.cells.member_types import NETWORK, PARALLEL
from casmas_tf.errors import Diverged
from casmas_tf.models.blending import Blend
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.running.model_search.blends import HeldOutOutputs, blend_of, foundation_of
from casmas_tf.running.model_search.placement import Placement
from casmas_tf.running.stages import Stages
from casmas_tf.runs.archives import remove_archive
from casmas_tf.runs.records import History, MemberRecord, Training
from casmas_tf.search.racing import Curve, Race, curve_of, judged
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import TrainingSettings
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.progress import Progress
from casmas_tf.training.steps import GraphStep, steps_per_epoch, weight_step

FEWEST_STEPS = 24
_RATE_OF_A_REFIT = 0.6
_OF_A_SEQUENCE = ("reads", "read_changes", "on_tuned", "change")
_STEPS_A_CALL = 32  # Python then seldom waits for another trial's thread to let go of it.


@dataclasses.dataclass(frozen=True)
class TrainedMember:
    """A member with its validation `outputs` and its `weights`, by variable name."""

    member: MemberSpec
    training: Training
    outcome: str
    outputs: np.ndarray
    weights: Mapping[str, np.ndarray]
    crossed: np.ndarray | None = None

    @property
    def held_out(self) -> HeldOutOutputs:
        return HeldOutOutputs(self.member["cell"], self.outputs, self.crossed)


def epoch_steps(task: Task, member: MemberSpec) -> int:
    """An epoch is one pass over the data, unless that is very short, or too long for the budget."""
    choices = member["choices"]
    whole = max(steps_per_epoch(task.size("train"), int(choices["batch_size"])), FEWEST_STEPS)
    return min(whole, int(choices.get("epoch_steps", whole)))


def fresh(task: Task, member: MemberSpec, settings: TrainingSettings) -> Task:
    """Returns the task with this one member, whose random numbers follow from its "trial"."""
    return task.with_members([{**member, "weight": 1.0}], _seed(member, settings))


def train_member(
    task: Task,
    settings: TrainingSettings,
    stages: Stages,
    others: np.ndarray | None = None,
    rivals: Sequence[Curve] = (),
) -> TrainedMember:
    """Trains the lone member of a `fresh` task, or resumes it. See `Race` for the arguments."""
    spec, member = task.specs[0], task.members[0]
    if member.anneals:
        return _annealed(task, settings, stages, others)
    if not is_network(spec):
        return as_trained(task, member.fit(task), "finished", 0)
    optimizer, step = network_step(task, settings)
    phases = [Phase("weights", epoch_steps(task, spec), step)]
    race = Race([(task, others)], rivals)
    loop = Loop(phases, epochs=_epochs(spec, settings), steps_per_call=_STEPS_A_CALL)
    state = {**race.state, "optimizer": optimizer.state, "carried": member.carried_variables}
    loop.run([stages.checkpointer("train", state, settings), race])
    remove_archive(stages.checkpoints / "train.npz")
    return as_trained(task, loop.history, race.outcome(loop.history), int(optimizer.skipped))


def _annealed(
    task: Task, settings: TrainingSettings, stages: Stages, others: np.ndarray | None
) -> TrainedMember:
    """The learning rate anneals, so the last weights are the best, and only they are judged."""
    spec, member, skipped = task.specs[0], task.members[0], 0
    # A network without a number is one of a search's short trials.
    is_shown = stages.shows_progress and (not is_network(spec) or spec["choices"].get("trial"))
    change = member.new_change if isinstance(member, TunedMember) else None

    def run(stage: str, lesson: Task, epochs: int, steps: int, rate_share: float) -> History:
        nonlocal skipped
        optimizer, step = network_step(lesson, settings, epochs * steps, rate_share)
        a_call = _STEPS_A_CALL if member_type(spec["cell"]) in (NETWORK, PARALLEL) else 1
        loop = Loop([Phase("weights", steps, step)], epochs=epochs, steps_per_call=a_call)
        state = {"weights": optimizer.variables, "optimizer": optimizer.state}
        title = "train" if is_network(spec) else "fine-tune"
        shown = [Progress(title, ("loss",))] if is_shown else []
        placing = []
        if change:
            state["placement"] = {"gates": change.gates}
            if stage == "train" and "room" in spec["choices"]:
                squares, room = (
                    optimizer.mean_squares(change.change.values),
                    spec["choices"]["room"],
                )
                strategy = getattr(settings, "strategy", "reinforce")
                placing.append(Placement(change, squares, int(room), strategy, member.seed))
        loop.run([*placing, stages.checkpointer(stage, state, settings), *shown])
        skipped += int(optimizer.skipped)
        return loop.history

    epochs, steps = _epochs(spec, settings), epoch_steps(task, spec)
    if lesson := member.pretraining(task):
        first_steps = math.ceil(float(spec["choices"]["pretraining"]) * steps)
        run("pretrain", lesson, epochs, first_steps, 1.0)
        steps = max(steps - first_steps, 1)
    history = run("train", member.first_lesson(task), epochs, steps, 1.0)
    gc.collect()  # The loop and its callbacks refer to each other, and hold the optimizer's state.
    outputs = task.validation_outputs()
    history[-1] |= judged([(task, others)], [outputs])
    if curve_of(history) and (lesson := member.last_lesson(task, outputs)):
        run("refit", lesson, 1, epoch_steps(lesson, spec), _RATE_OF_A_REFIT)
    if change:
        member.finish_change()
    for stage in ("pretrain", "train", "refit"):
        remove_archive(stages.checkpoints / f"{stage}.npz")
    outcome = "finished" if curve_of(history) else "diverged"
    return as_trained(task, history, outcome, skipped, outputs)


def network_step(
    task: Task, settings: TrainingSettings, annealed_steps: int = 0, rate_share: float = 1.0
) -> tuple[SparseAdam, GraphStep]:
    """Returns the optimizer and the training step for a task's only member. See `weight_step`."""
    member = task.specs[0]
    optimizer = SparseAdam(
        {name: variable for name, variable in task.variables.items() if variable.trainable},
        learning_rate=rate_share * float(member["choices"]["learning_rate"]),
        gradient_norm=settings.gradient_norm,
        rate_scales=task.rate_scales,
        plain_rates=task.plain_rates,
    )
    return optimizer, weight_step(
        task,
        optimizer,
        batch_size=int(member["choices"]["batch_size"]),
        seed=_seed(member, settings),
        precision=settings.precision,
        annealed_steps=annealed_steps,
    )


def as_trained(
    task: Task, history: History, outcome: str, skipped: int, outputs: np.ndarray | None = None
) -> TrainedMember:
    """Returns a task's lone member with the weights that it has now, and their `outputs`."""
    member, curve = task.members[0], curve_of(history)
    best = int(np.argmin(curve)) + 1 if curve else 0
    best = len(history) if member.anneals else best
    return TrainedMember(
        task.specs[0],
        {"best_epoch": best, "skipped_steps": skipped, "history": history},
        outcome,
        (task.validation_outputs() if outputs is None else outputs).astype(np.float32),
        {name: variable.numpy() for name, variable in member.fitted_variables.items()},
        None if member.crossed is None else member.crossed.numpy(),
    )


def train_ensemble(
    task: Task, members: Sequence[MemberSpec], settings: TrainingSettings, stages: Stages
) -> "Assembled":
    """Trains all members from scratch, and weighs them anew. A weight of 0 stays 0.

    A member from a continual run no longer reads the earlier task.
    """
    members = [
        {**one, "choices": {k: v for k, v in one["choices"].items() if k not in _OF_A_SEQUENCE}}
        for one in members
    ]
    trained: dict[int, TrainedMember] = {}
    used = [place for place, member in enumerate(members) if member["weight"]]
    for place in sorted(range(len(members)), key=lambda place: is_network(members[place])):
        own, others = fresh(task, members[place], settings), None
        base = [one.held_out for one in trained.values() if not is_network(one.member)]
        if base and is_network(members[place]):
            others = foundation_of(task.validation, base).outputs
        trained[place] = train_member(own, settings, stages.within(f"member-{place}"), others)
        if trained[place].outcome == "diverged":
            raise Diverged(f'Member {place + 1} has diverged. Lower its "learning_rate".')
    return assemble(task, [trained[place] for place in range(len(members))], used)


class Assembled(NamedTuple):
    """An ensemble with its trained weights. `training` is its first member's, and lists all."""

    task: Task
    training: Training


def assemble(task: Task, trained: Sequence[TrainedMember], used: Sequence[int]) -> Assembled:
    """Weighs the members at the positions `used` on the validation split. The others get 0."""

    def blend(places: Sequence[int]) -> Blend:
        return blend_of(task.validation, [trained[place].held_out for place in places])

    found = blend(used).weights.round(4).tolist()
    weights = dict(zip(used, found if any(found) else [1.0] * len(used), strict=True))

    members: list[MemberSpec] = [
        {**one.member, "weight": weights.get(place, 0.0)} for place, one in enumerate(trained)
    ]
    ensemble, records = task.with_members(members), list[MemberRecord]()
    for place, (member, one) in enumerate(zip(members, trained, strict=True)):
        for name, variable in ensemble.members[place].fitted_variables.items():
            variable.assign(one.weights[name])
        rest = [other for other in used if other != place]
        without = task.validation.score(blend(rest).outputs) if rest else None
        records.append({**member, "alone": task.validation.score(one.outputs), "without": without})
    return Assembled(ensemble, {**trained[0].training, "members": records})


def _epochs(member: MemberSpec, settings: TrainingSettings) -> int:
    return int(member["choices"].get("epochs", settings.retrain_epochs))


def _seed(member: MemberSpec, settings: TrainingSettings) -> int:
    return derive_seed(settings.seed, "trial", int(member["choices"].get("trial", 0)))
