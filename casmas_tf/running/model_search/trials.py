"""Runs trials side by side, on this machine's cores and on the workers of a cluster."""

import copy
import dataclasses
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from casmas_tf import allocator, cluster
from casmas_tf.cells.choice import is_network, member_type
from casmas_tf.cells.member_types import FINE_TUNED, FROZEN_HEAD, MemberType
from casmas_tf.export.saved_models import float_count
from casmas_tf.metrics.metric import mean_over_tasks
from casmas_tf.models.task import Task
from casmas_tf.reports import models
from casmas_tf.running.model_search.blends import HeldOutOutputs, foundation_of
from casmas_tf.running.model_search.budget import has_linear_path
from casmas_tf.running.model_search.lanes import Lanes
from casmas_tf.running.model_search.members import TrainedMember, fresh, train_member
from casmas_tf.running.stages import Stages
from casmas_tf.runs.archives import Archive, from_all, latest_archive, read_archive, write_archive
from casmas_tf.runs.records import FINAL, ModelTrial, TrialOnTask
from casmas_tf.search.racing import curve_of, extrapolated
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, member_of
from casmas_tf.tracing import forget_traces

EARLIER = "earlier"
"""The origin of a trial that reads an earlier task of a continual run."""

_REMEDY = "Delete it to run that trial again."

_log = logging.getLogger(__name__)


class Proposal(NamedTuple):
    number: int
    origin: str
    member: MemberSpec


@dataclasses.dataclass(frozen=True)
class Trial:
    """A trial that has ended. Its weights stay on disk.

    Attributes:
        outputs: The validation outputs for each task.
        latency_ms: That of the slowest task's model.
        crossed: With few rows, the cross-validated outputs for each task.
    """

    record: ModelTrial
    outputs: dict[str, Any]
    seconds: float
    latency_ms: float | None
    crossed: dict[str, Any]

    def held_out(self, task: str) -> HeldOutOutputs:
        return HeldOutOutputs(self.record["cell"], self.outputs[task], self.crossed.get(task))


def weights_of(trials: Sequence[Trial]) -> int:
    """Returns the size of these trials' ensemble. They share the pretrained encoder's weights."""
    frozen = [one.record.get("frozen_weights", 0) for one in trials]
    return sum(one.record["weights"] for one in trials) - sum(frozen) + max(frozen)


class Trials:
    """Trains each proposed model on all tasks, unless an earlier process has stored the result.

    Attributes:
        shares: How much each task counts.
        ended: The first trials, by number.
        running: The proposals of the later trials, which are queued or in training.
        linear: The number of the linear path that networks are judged beside, and exported with.
        has_linear_path: If not, the model is one network.
        network_room: The most weights that an ensemble's networks may add together, if limited.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        shares: Sequence[float],
        settings: ModelSearchSettings,
        stages: Stages,
        lanes: Lanes,
    ) -> None:
        self._tasks, self.shares, self._settings = tasks, shares, settings
        self._stages, self._lanes = stages.within("trials"), lanes
        self.ended, self.running, self._jobs = list[Trial](), list[Proposal](), dict[int, Any]()
        self.linear, self.has_linear_path = 0, has_linear_path(tasks)
        self.network_room: int | None = None

    @property
    def count(self) -> int:
        return len(self.ended) + len(self.running)

    @property
    def networks(self) -> list[Trial]:
        return [one for one in self.ended if is_network(one.record)]

    @property
    def running_networks(self) -> list[MemberSpec]:
        return [one.member for one in self.running if is_network(one.member)]

    @property
    def heads(self) -> list[Trial]:
        """The heads on the frozen encoder that have a result."""
        return self._finished(FROZEN_HEAD)

    @property
    def slices(self) -> list[Trial]:
        """The fine-tuned slices that have a result."""
        return self._finished(FINE_TUNED)

    def _finished(self, sort: MemberType) -> list[Trial]:
        finished = (one for one in self.ended if one.record["outcome"] == "finished")
        return [one for one in finished if member_type(one.record["cell"]) is sort]

    def _foundation(self, task: Task) -> np.ndarray | None:
        """Returns the outputs that a further member must add to. Under a limit, few members fit."""
        if not self.has_linear_path:
            return None
        is_limited = self._settings.max_weights or self._settings.max_latency_ms
        base = [self.ended[self.linear], *([] if is_limited else self.heads + self.slices)]
        return foundation_of(task.validation, [one.held_out(task.name) for one in base]).outputs

    def run(self, proposals: Sequence[Proposal]) -> list[Trial]:
        """Runs these trials to their end."""
        for proposal in proposals:
            self.begin(proposal)
        return [self.end_oldest() for _ in proposals]

    def begin(self, proposal: Proposal) -> None:
        """Queues a trial. It knows only the trials that have `ended` by now, whenever it runs."""
        workers, stored = cluster.current(), self._stored(proposal.number)
        job = None
        if not stored and proposal.number % workers.size == workers.rank:
            known = copy.copy(self)
            known.ended = list(self.ended)
            job = self._lanes.start(known._train, proposal, workers.rank)
        self._jobs[proposal.number] = stored or job
        self.running.append(proposal)

    def end_oldest(self) -> Trial:
        """Waits for the oldest running trial. So trials end in order, however long each takes."""
        trial = job = self._jobs.pop(self.running.pop(0).number)
        if not isinstance(trial, Trial):
            (archive,) = from_all([job.result()] if job else [])
            if cluster.current().size > 1:
                cluster.on_chief(self._store, archive)
            trial = _trial(archive)
            allocator.release_freed()
        self.ended.append(trial)
        return trial

    def trained(self, number: int, task: str) -> TrainedMember:
        """Reads a trial's model of one task back from disk."""
        record, archive = self.ended[number].record, read_archive(self._path(number), _REMEDY)
        on_task = record["by_task"][task]
        return TrainedMember(
            member_of({**record, **on_task}),
            {key: on_task[key] for key in ("best_epoch", "skipped_steps", "history")},  # type: ignore[arg-type]
            record["outcome"],
            archive.arrays[f"outputs/{task}"],
            archive.under(f"weights/{task}/"),
            archive.arrays.get(f"crossed/{task}"),
        )

    def _train(self, proposal: Proposal, rank: int) -> Archive:
        began, settings = time.monotonic(), self._settings
        sort = member_type(proposal.member["cell"])
        is_raced, is_limited = sort.is_network, sort.is_network or sort.reads_backbone
        # An adapted network starts where an earlier one ended, so it does not race fresh ones.
        rivals = [] if proposal.origin in (EARLIER, FINAL) else self.networks
        trained, sizes, latencies, outcome = dict[str, TrainedMember](), [0], list[float](), ""
        frozen = 0
        for task in self._tasks:
            member: MemberSpec | None = proposal.member
            if settings.max_weights and is_limited:  # The linear path keeps its room.
                taken = self.ended[self.linear].record["weights"] if self.has_linear_path else 0
                member = task.within(proposal.member, settings.max_weights - taken)
            elif sort.is_network and self.network_room is not None:
                shared = float_count(task.with_members([proposal.member]).frozen_weights)
                member = task.within(proposal.member, shared + self.network_room)
            if member is None:
                outcome = "too large"
                break
            own = fresh(task, member, settings)
            # A slice was timed when it was planned, and another trial may be slowing it now.
            is_unproven = is_limited and bool(settings.max_latency_ms) and not sort.is_fine_tuned
            is_timed_first = (is_raced and self.has_linear_path) or is_unproven
            if is_timed_first:
                latencies.append(own.latency_ms())
                if 0 < settings.max_latency_ms < latencies[-1]:
                    outcome = "too slow"
                    break
            others = [one.record["by_task"].get(task.name) for one in rivals]
            trained[task.name] = train_member(
                own,
                settings,
                self._stages.within(f"worker-{rank}/{proposal.number}-{task.name}"),
                self._foundation(task) if is_raced or sort.is_fine_tuned else None,
                [curve for one in others if one and (curve := curve_of(one["history"]))],
            )
            sizes.append(own.weight_count)
            frozen = max(frozen, float_count(own.frozen_weights))
            latencies += [own.latency_ms()] if not (is_raced or is_timed_first) else []
        arrays = {f"outputs/{name}": one.outputs for name, one in trained.items()}
        for name, one in trained.items():
            arrays |= {f"weights/{name}/{path}": values for path, values in one.weights.items()}
            arrays |= {} if one.crossed is None else {f"crossed/{name}": one.crossed}
        record = self._record(proposal, trained, outcome, max(sizes))
        if frozen:
            record["frozen_weights"] = frozen
        header = {
            "record": record,
            "seconds": time.monotonic() - began,
            "latency_ms": max(latencies, default=None),
        }
        _log.info("%s", models.trial_line(record))
        if not self.has_linear_path:  # The next trial has other equations.
            forget_traces()
        archive = Archive(arrays, header)
        if not rank:
            self._store(archive)
        return archive

    def _record(
        self, proposal: Proposal, trained: dict[str, TrainedMember], outcome: str, weights: int
    ) -> ModelTrial:
        """A trial on several tasks has lost the race only if it has lost on most of them."""
        outcomes = [one.outcome for one in trained.values()]
        outcome = outcome or ("diverged" if "diverged" in outcomes else "")
        score = loss = None
        if not outcome:
            outcome = "stopped" if 2 * outcomes.count("stopped") > len(outcomes) else "finished"
            own = list(zip(self._tasks, trained.values(), strict=True))
            score = mean_over_tasks(
                [(task.metric, task.validation.score(one.outputs)) for task, one in own]
            )
            is_short = proposal.origin != FINAL and "epoch_steps" in proposal.member["choices"]
            ahead = own[0][0].validation.look_ahead if is_short and outcome == "finished" else 0
            curves = (curve_of(one.training["history"]) for _, one in own)
            losses = [max(extrapolated(curve, ahead), 0) + 1e-9 for curve in curves]
            loss = float(stats.gmean(losses, weights=self.shares))
        by_task: dict[str, TrialOnTask] = {
            name: {**one.training, "choices": one.member["choices"]}
            for name, one in trained.items()
        }
        return {
            "number": proposal.number,
            "origin": proposal.origin,
            "cell": proposal.member["cell"],
            "choices": proposal.member["choices"],
            "outcome": outcome,
            "weights": weights,
            "score": score,
            "loss": loss,
            "by_task": by_task,
        }

    def _path(self, number: int) -> Path:
        return self._stages.checkpoints / f"{number}.npz"

    def _store(self, archive: Archive) -> None:
        write_archive(self._path(archive.header["record"]["number"]), archive)

    def _stored(self, number: int) -> Trial | None:
        archive = latest_archive(self._path(number), _REMEDY)
        return _trial(archive) if archive else None


def _trial(archive: Archive) -> Trial:
    header, outputs = archive.header, archive.under("outputs/")
    return Trial(
        header["record"],
        outputs,
        header["seconds"],
        header["latency_ms"],
        archive.under("crossed/"),
    )
