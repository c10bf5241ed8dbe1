"""The model search of `casmas search`, with its baselines beside it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from casmas_tf import cluster
from casmas_tf.cells.choice import is_network, linear_member, member_type
from casmas_tf.cells.equations import REFERENCE_EQUATIONS
from casmas_tf.data.dataset import Dataset
from casmas_tf.files import write_json
from casmas_tf.running.final_training import FinalTrainings, run_all
from casmas_tf.running.model_search import budget, choosing
from casmas_tf.running.model_search.frontier import candidates, keep_frontier
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.running.model_search.members import Assembled, assemble
from casmas_tf.running.model_search.search import ModelSearch, prepare_search
from casmas_tf.running.stages import Stages
from casmas_tf.runs.comparison import OWN
from casmas_tf.runs.records import FINAL, ComparedTask, SearchRecord, Timings
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, member_of


def search_models(
    searched: Sequence[Dataset],
    finals: Sequence[FinalTrainings],
    settings: SearchSettings,
    stages: Stages,
    began: float,
) -> tuple[SearchRecord, dict[str, ComparedTask]]:
    """Finds one ensemble for the `searched` tasks, and runs the `finals` that train or export it.

    Args:
        began: The `time.monotonic()` from which `--minutes` counts.
    """
    unseen, folder = [final.data for final in finals if settings.transfer_to], finals[0].folder
    space, prepared = prepare_search(searched, settings, stages, unseen=unseen)
    tasks, targets = prepared[: len(searched)], prepared[len(searched) :]
    shares = [float(weight) for weight in settings.task_weights] or [1.0] * len(tasks)
    search = ModelSearch(tasks, shares, space, settings, folder, stages, began)
    limits = search.opening
    finals = [
        dataclasses.replace(
            final,
            prepared=task,
            baseline_epochs=limits["baseline_epochs"],
            baseline_steps=limits["baseline_steps"],
        )
        for final, task in zip(finals, targets or tasks, strict=True)
    ]

    def train_baselines(found: Sequence[MemberSpec] = ()) -> None:
        """Trains those that take after the `found` finalists, or without any the other networks."""
        in_hand = [] if targets else [member["cell"] for member in found]
        for final in finals if cluster_size == 1 else ():  # Or else the chief does so afterwards.
            quiet = dataclasses.replace(final.stages, shows_progress=False)
            for label, cell in final.baselines.items():
                if (cell in REFERENCE_EQUATIONS) != bool(found):
                    continue
                if member_type(cell).is_network and REFERENCE_EQUATIONS.get(label) not in in_hand:
                    own = dataclasses.replace(final, stages=quiet, model=[*found[:1]] or "")
                    own.further(label, settings.seed)

    def seconds_to_come() -> float:
        beside[0].result()
        later = budget.AT_ONCE * bool(targets) + sum(
            cell in REFERENCE_EQUATIONS for cell in settings.baselines
        )
        work = budget.expected_work(targets or tasks, search.usual, budget.USUAL_EPOCHS)
        ending = budget.ending_seconds(targets or tasks, search.usual)
        return ending + (later * work if search.trials.has_linear_path else 0.0)

    def choose() -> SearchRecord:
        return search.record(choosing.choose(tasks, shares, search.trials, settings, targets))

    def write_timings() -> None:
        trials = search.trials
        timings: Timings = folder.read_timings() or {"trials": []}
        timings["trials"] = [trial.latency_ms for trial in trials.ended]
        if trials.has_linear_path and not targets:  # No trial has learned those.
            options = choosing.options(tasks, shares, trials, settings.max_weights)
            models = candidates(trials, options, record["chosen"])
            timings["frontier"] = {
                task.name: keep_frontier(task, trials, models, folder, calibrate=settings.calibrate)
                for task in tasks
            }
        write_json(folder.timings, timings)

    cluster_size = cluster.current().size
    with search.lanes() as lanes:
        beside = [lanes.start(train_baselines)]
        search.run(
            seconds_to_come,
            targets,
            lambda found: beside.append(lanes.start(train_baselines, found)),
        )
        for job in beside:
            job.result()
    record = cluster.on_chief(stages.once, SearchRecord, choose, "search")
    found = [_with_found(final, search, record, settings) for final in finals]
    results = run_all(found)
    cluster.on_chief(on_its_own()(write_timings))
    return record, results


def _with_found(
    final: FinalTrainings, search: ModelSearch, record: SearchRecord, settings: SearchSettings
) -> FinalTrainings:
    """Tells the final trainings what was found, and which models are trained already."""
    task, trials, chosen = final.prepared, search.trials, record["chosen"]
    assert task
    ready: dict[str, Callable[[], Assembled]] = {}
    if not settings.transfer_to:
        ready[OWN] = lambda: choosing.ensemble_of(task, trials, chosen)

    def alone(number: int) -> Assembled:
        return assemble(task, [trials.trained(number, task.name)], [0])

    if search.finals:
        finished = [one for one in record["trials"] if one["origin"] == FINAL and one["loss"]]
        for label, cell in REFERENCE_EQUATIONS.items():
            for trial in [one for one in finished if one["cell"] == cell][:1]:
                ready[label] = functools.partial(alone, trial["number"])
        model = [member_of(one) for one in finished if one["number"] in chosen] or search.finals[:1]
        return dataclasses.replace(final, model=model, ready=ready)

    members = list[MemberSpec]()
    for number in choosing.with_lead(trials, chosen):
        trial = record["trials"][number]
        member = member_of(trial, weight=float(number in chosen))
        if settings.max_weights:  # It gets as many weights as it had in the search.
            member = task.within(member, trial["weights"]) or {**member, "weight": 0.0}
        members.append(member)
    if not any(one["weight"] for one in members if not is_network(one)):
        # A task with more classes needs a larger linear path than the searched tasks had.
        members = [task.within(linear_member(), settings.max_weights) or linear_member()]

    if ready and not settings.max_weights:
        for one in [trials.ended[0], *trials.heads[:1]]:  # These are the baselines.
            ready[one.record["cell"]] = functools.partial(alone, one.record["number"])
    return dataclasses.replace(final, model=members, ready=ready)
