"""Compares searched slices of the pretrained encoder with its first two layers, at equal time.

    python benchmarks/slices.py --tasks DATA/trec DATA/sst2 --seeds 0 1 --limit=two_layers

It measures what `--records` lacks, so it resumes. Without `--tasks` it only prints the records.
Each arm takes `--seconds` on a quiet machine. It runs only the part of `casmas search` that plans
and fine-tunes slices, and scores the result on the test split, alone and beside the linear path.

A searched slice must meet the limit on latency, from raw text to answer, together with the linear
path. `--limit=third` is a third of the whole encoder's latency beside the linear path. The first
two layers miss that, because the tokenizer and the linear path do not shrink with the encoder.
`--limit=two_layers` is the latency of those two layers beside the linear path. Either way they get
the same recipe, with as many epochs as fill the time that the other arms share with their search.
"""

import argparse
import dataclasses
import functools
import itertools
import logging
import statistics
import tempfile
import time
from pathlib import Path

from records import Record, Records
from tables import paired, print_table

from casmas_tf.backbone.record import Slice
from casmas_tf.cells.choice import linear_member
from casmas_tf.models.task import Task
from casmas_tf.planning.fine_tuning import without_adversary
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.running.model_search.lanes import Lanes
from casmas_tf.running.model_search.members import assemble
from casmas_tf.running.model_search.slice_limits import latencies_ms, request_of
from casmas_tf.running.model_search.trials import Proposal, Trials
from casmas_tf.running.run_setup import tensorflow_running
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

TWO_LAYERS, CONTROLLER, RANDOM = "two_layers", "reinforce", "random"
ARMS = {TWO_LAYERS: "First two layers", CONTROLLER: "Controller", RANDOM: "Random slices"}
_MOST_EPOCHS = 12


def filling(task: Task, member: MemberSpec, seconds: float) -> MemberSpec:
    member = with_choices(member, epochs=_MOST_EPOCHS)
    answers = task.size("validation") * task.seconds_an_example(member)
    work = seconds * fine_tuning.work_a_second(task) - answers
    return fine_tuning.within_seconds([task], member, work)


def measured(task: Task, settings: SearchSettings, arm: str, given: argparse.Namespace) -> Record:
    recipe = without_adversary(fine_tuning.recipe([task]))
    two_layers = with_choices(recipe, layers="0 1")
    whole, cut = (
        request_of(task.with_members([linear_member(), one])) for one in (recipe, two_layers)
    )
    before = latencies_ms({"whole": whole, "cut": cut})
    limit = before["cut"] if given.limit == TWO_LAYERS else before["whole"] / 3
    strategy = RANDOM if arm == RANDOM else CONTROLLER
    settings = dataclasses.replace(settings, strategy=strategy, max_latency_ms=limit)
    with tempfile.TemporaryDirectory() as folder, Lanes(1) as pool:
        stages = Stages(Path(folder), Path(folder), shows_progress=False)
        trials = Trials([task], [1.0], settings, stages, pool)
        trials.run([Proposal(0, "linear", linear_member())])
        began = time.monotonic()
        if arm == TWO_LAYERS:
            members = [filling(task, two_layers, given.seconds)]
        else:
            members = fine_tuning.planned([task], trials, settings, given.seconds)["members"]
        searched = time.monotonic()
        numbered = enumerate(members, start=1)
        trials.run([Proposal(n, "pretrained", with_choices(one, trial=n)) for n, one in numbered])
        times = {"search_seconds": searched - began, "seconds": time.monotonic() - began}
        # If no slice fits, the found model is the linear path.
        best = min(trials.slices or trials.ended, key=lambda one: one.record["loss"] or 0.0)
        trained = [trials.trained(number, task.name) for number in (0, best.record["number"])]
    alone, blend = (assemble(task, trained, used).task for used in ([1], [0, 1]))
    models = {"alone": alone, "blend": blend}
    scores = {name: one.evaluate("test").scores[task.metric.name] for name, one in models.items()}
    latencies = latencies_ms({"whole_ms": whole, "latency_ms": request_of(blend)})
    return {
        **{"task": task.name, "arm": arm, "seed": settings.seed, **scores, **times},
        **{"limit_ms": limit, **latencies},
        "choices": {name: str(value) for name, value in best.record["choices"].items()},
    }


def measure_missing(records: Records, prefix: str, given: argparse.Namespace) -> None:
    for path, seed in itertools.product(given.tasks, given.seeds):
        flags = {"threads": given.threads, "embeddings": given.embeddings, "seed": seed}
        plan = resolve(SearchSettings(tasks=path, run_dir="unused", **flags))
        settings, (data,) = plan.settings, plan.datasets
        assert isinstance(settings, SearchSettings)
        with tensorflow_running(plan, RunFolder("unused"), owns_process=True):
            task = searchable_task(data, settings, {})
            for arm in given.arms:
                measure = functools.partial(measured, task, settings, arm, given)
                records.get(f"{prefix}{task.name}/{seed}/{arm}", measure)


def print_records(found: list[Record]) -> None:
    print_table(
        [
            "Task",
            "Seed",
            "Arm",
            "Slice",
            "Alone",
            "With linear",
            "Of the whole's latency",
            "Seconds",
        ],
        (
            [
                *(one["task"], str(one["seed"]), ARMS[one["arm"]]),
                ", ".join(one["choices"].get(name, "none") for name in Slice._fields),
                *(f"{one['alone']:.1f}", f"{one['blend']:.1f}"),
                f"{one['latency_ms'] / one['whole_ms']:.0%}",
                f"{one['seconds']:.0f} ({one['search_seconds']:.0f} to search)",
            ]
            for one in found
        ),
    )
    print("A slice is given as its frozen layers, trained layers, heads and units.")
    by_arm = {arm: {(r["task"], r["seed"]): r for r in found if r["arm"] == arm} for arm in ARMS}
    for other, score in itertools.product((TWO_LAYERS, RANDOM), ("alone", "blend")):
        if both := sorted(by_arm[CONTROLLER].keys() & by_arm[other].keys()):
            ours, theirs = (
                [by_arm[arm][run][score] for run in both] for arm in (CONTROLLER, other)
            )
            lead = f"{statistics.fmean(ours) - statistics.fmean(theirs):+.1f}"
            lead = paired(ours, theirs) if len(both) > 1 else lead
            print(f"The controller's lead over {ARMS[other].lower()}, {score}: {lead}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--limit", choices=["third", TWO_LAYERS], default="third")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--embeddings", default="auto")
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/slices.jsonl"
    )
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    records, prefix = Records(given.records), f"{given.limit}/{given.seconds:g}/"
    measure_missing(records, prefix, given)
    print_records(records.starting(prefix))


if __name__ == "__main__":
    main()
