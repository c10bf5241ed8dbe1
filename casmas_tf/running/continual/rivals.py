"""The methods that train one network on all tasks' data: joint, joint_finetune and replay.

Every task has its own head on the shared network, and its own linear path.
"""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.cells.choice import linear_member
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.dataset import Dataset
from casmas_tf.errors import Diverged
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.models.task import Task
from casmas_tf.reports.tensorboard import Board, LogScalars
from casmas_tf.running.continual.trained import TrainedTask, score_on_test, trained_ensemble
from casmas_tf.running.model_search import members
from casmas_tf.running.model_search.members import TrainedMember
from casmas_tf.running.run_setup import log_notes
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.runs.records import History
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.search.racing import Race, curve_of
from casmas_tf.settings import ContinualSettings
from casmas_tf.spaces.model_spec import with_choices
from casmas_tf.training.callbacks import LOWER_RATE
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.progress import Progress
from casmas_tf.training.steps import GraphStep, Logs

_FINE_TUNING_RATE = 0.5

_log = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    """A `task` of one network, its fitted `linear` path, and what trains the network."""

    task: Task
    linear: TrainedMember
    optimizer: SparseAdam
    step: GraphStep


class JointTraining:
    """Lasts for a whole run, so that each task's training step is traced only once.

    Args:
        tasks: The data and the settings of every task that the run has or will have.
    """

    def __init__(
        self, tasks: Mapping[str, tuple[Dataset, ContinualSettings]], start: StoredModel
    ) -> None:
        self._tasks, self._prepared = tasks, dict[str, _Prepared]()
        every = [data for data, _ in tasks.values()]
        _, self._settings = list(tasks.values())[-1]
        self._kind = require(every[0].kind, SearchesModels, f"--method={self._settings.method}")
        self._space = self._kind.model_space(every, self._settings)
        best = self._kind.portfolio(every, self._settings.zoo)[0]
        member = member_at(self._space, picks_near(self._space, best["cell"], best["choices"]))
        self._member = with_choices(member, shared=True)
        if self._settings.method == "replay":  # It goes on with the network that it has.
            stored = [task.members[0] for task in start.tasks.values() if task.members]
            self._member = next((m for m in stored if "shared" in m["choices"]), self._member)

    def learn(
        self, new: Sequence[str], memory: StoredModel, stages: Stages
    ) -> dict[str, TrainedTask]:
        """Trains the network on the `new` tasks and on all stored ones, and returns them all."""
        earlier = [name for name in memory.tasks if name not in new]
        for name in (*earlier, *new):
            self._prepare(name, stages)
        turns = [*earlier, *new]
        epoch_steps = sum(self._epoch_steps(name) for name in turns)
        if self._settings.method == "replay":
            resumed = [name for name in earlier if self._is_stored(name, memory)]
            for name in resumed:
                variables = self._prepared[name].task.variables
                memory.restore({n: v for n, v in variables.items() if v.trainable})
            if resumed == earlier != []:  # The new task gets every second batch.
                turns = [name for pair in zip(itertools.cycle(new), earlier) for name in pair]
                epoch_steps = 2 * self._epoch_steps(new[0])
        history = self._train([*earlier, *new], turns, epoch_steps, stages)
        return {
            name: self._finished(name, history, name in new, stages) for name in (*earlier, *new)
        }

    def _prepare(self, name: str, stages: Stages) -> None:
        if name in self._prepared:
            return
        (data, settings), others = self._tasks[name], [*self._prepared.values()]
        described = [other.task.description for other in others]
        task = searchable_task(data, settings, self._space.fixed, described)
        log_notes(data, task.description)
        linear = members.train_member(task.with_members([linear_member()]), settings, stages)
        network_task = members.fresh(task, self._member, settings)
        sharing = [*(other.task.network for other in others), network_task.network]
        network_task.network.share_encoders(sharing)
        self._prepared[name] = _Prepared(
            network_task, linear, *members.network_step(network_task, settings)
        )

    def _is_stored(self, name: str, memory: StoredModel) -> bool:
        own = memory.tasks[name].members
        return bool(own) and own[0]["choices"] == self._member["choices"]

    def _epoch_steps(self, name: str) -> int:
        return members.epoch_steps(self._prepared[name].task, self._member)

    def _train(
        self, names: Sequence[str], turns: Sequence[str], epoch_steps: int, stages: Stages
    ) -> History:
        """The tasks of `turns` take one batch each, round and round."""
        prepared = {name: self._prepared[name] for name in names}
        moments = {name: one.optimizer.state for name, one in prepared.items()}
        for variable in tf.nest.flatten(moments):  # A resumed run has fresh optimizers too.
            variable.assign(tf.zeros_like(variable))

        def step(number: tf.Tensor) -> Logs:
            rounds, place = divmod(int(number), len(turns))
            name = turns[place]
            own_number = rounds * turns.count(name) + turns[:place].count(name)
            return prepared[name].step(tf.constant(own_number, tf.int64))

        race = Race([(one.task, one.linear.outputs) for one in prepared.values()])
        loop = Loop([Phase("weights", epoch_steps, step)], epochs=self._settings.retrain_epochs)
        state = {**race.state, **{f"optimizer-{name}": own for name, own in moments.items()}}
        loop.run(
            [
                stages.checkpointer("train", state, self._settings),
                race,
                LogScalars(Board(stages.tensorboard / "train"), "epochs"),
                Progress("train", ("loss", "validation_loss")),
            ]
        )
        if not curve_of(loop.history):
            raise Diverged(f"The shared network has diverged. {LOWER_RATE}")
        return loop.history

    def _finished(self, name: str, history: History, is_new: bool, stages: Stages) -> TrainedTask:
        (_, settings), (task, linear, optimizer, _) = self._tasks[name], self._prepared[name]
        network = members.as_trained(task, history, "finished", int(optimizer.skipped))
        if settings.method == "joint_finetune":
            _log.info("Fine-tuning on %s.", name)
            rate = _FINE_TUNING_RATE * float(self._member["choices"]["learning_rate"])
            own = members.fresh(task, with_choices(self._member, learning_rate=rate), settings)
            for path, variable in own.network.fitted_variables.items():
                variable.assign(network.weights[path])
            network = members.train_member(own, settings, stages.within(name), linear.outputs)
        ensemble = members.assemble(task, [network, linear], [0, 1])
        trained = trained_ensemble(ensemble, settings, None)
        if is_new:
            alone = members.assemble(task, [linear], [0]).task
            if settings.calibrate:
                alone.calibrate()
            trained.record["alone"] = score_on_test(alone)
        return trained


def settings_as_learned(
    stored: StoredModel, name: str, run: ContinualSettings
) -> ContinualSettings:
    """Returns the run's settings with those that describe an earlier task's data."""
    description = stored.tasks[name].description
    kind = kind_named(description["kind"])
    reading = dataclasses.asdict(kind.settings_as_described(description))
    return dataclasses.replace(run, **{**reading, **kind.flags_to_update(description)})
