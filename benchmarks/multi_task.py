"""Tests multi-task architecture search (MAS) on slices of the pretrained encoder.

    python benchmarks/multi_task.py
    python benchmarks/multi_task.py --searched DATA/trec DATA/sst2 --unseen DATA/cola --seeds 0 1

It measures what `--records` lacks, so it resumes. Every slice has a third of the weights of the
encoder's layers. One is searched by the joint reward of the `--searched` tasks, and one for each of
those tasks alone. Each `--unseen` task then fine-tunes all of them with the same recipe, and also a
slice that is searched for itself. A score is that of the slice alone, on the test split.

The upper references train the whole encoder for as many passes over each task: on one task, on all
tasks at once (MT-DNN, Liu et al. 2019), and with tasks added in stages (ERNIE 2.0, Sun et al.
2020). A task has at most `--rows` training rows.
"""

import argparse
import collections
import dataclasses
import functools
import logging
import random
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from records import Record, Records
from tables import paired, print_table

from casmas_tf.backbone.record import Slice
from casmas_tf.cells.choice import linear_member
from casmas_tf.export.saved_models import float_count
from casmas_tf.models.task import Task
from casmas_tf.planning.fine_tuning import without_adversary
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.model_search import fine_tuning, members
from casmas_tf.running.model_search.lanes import Lanes
from casmas_tf.running.model_search.trials import Proposal, Trials
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, with_choices

MAS = "Slice of all searched tasks (MAS)"
_EPOCHS, _TINY_LINEAR_PATH = 2, 16


def recipe(task: Task, **choices: str | float) -> MemberSpec:
    usual = without_adversary(fine_tuning.recipe([task]))
    return with_choices(usual, epochs=_EPOCHS, contrastive=0.0, **choices)


def score(task: Task) -> float:
    return task.evaluate("test").scores[task.metric.name]


def searched_slice(tasks: Sequence[Task], settings: SearchSettings, seconds: float) -> Record:
    backbone = tasks[0].preprocessor.backbone
    table, whole = (float_count(backbone.weights(depth)) for depth in (0, len(backbone.layers)))
    settings = dataclasses.replace(settings, max_weights=table + (whole - table) // 3)
    linear = with_choices(linear_member(), most_features=_TINY_LINEAR_PATH)
    with tempfile.TemporaryDirectory() as folder, Lanes(1) as pool:
        stages = Stages(Path(folder), Path(folder), shows_progress=False)
        trials = Trials(tasks, [1.0] * len(tasks), settings, stages, pool)
        trials.run([Proposal(0, "linear", linear)])
        # A search takes a third of the time that it is given, and leaves the rest to fine-tuning.
        best = fine_tuning.planned(tasks, trials, settings, 3 * seconds)["members"][0]
    return {"slice": {name: best["choices"][name] for name in Slice._fields}}


def trained(
    stages: Sequence[Sequence[Task]], settings: SearchSettings, part: Choices
) -> dict[str, float]:
    """Trains one slice on some tasks. Each task's steps are spread over the stages that have it."""
    tasks = {one.name: members.fresh(one, recipe(one, **part), settings) for one in stages[-1]}
    layers = next(iter(tasks.values())).members[0].layers
    steps, totals, done = {}, {}, collections.Counter[str]()
    for name, task in tasks.items():
        task.members[0].layers = layers
        task.members[0].variables |= layers.variables
        task.members[0].first_lesson(task)
        totals[name] = _EPOCHS * members.epoch_steps(task, task.specs[0])
        steps[name] = members.network_step(task, settings, totals[name])
    for stage in stages:
        shares = {one.name: sum(one in other for other in stages) for one in stage}
        turns = [name for name, share in shares.items() for _ in range(totals[name] // share)]
        for name in random.Random(settings.seed).sample(turns, len(turns)):
            steps[name][1](tf.constant(done[name], tf.int64))
            done[name] += 1
    return {name: score(task) for name, task in tasks.items()}


def measure(records: Records, given: argparse.Namespace, seed: int) -> None:
    flags = {"tasks": given.searched, "transfer_to": given.unseen, "seed": seed}
    plan, job = resolve(SearchSettings(run_dir="unused", **flags)), functools.partial
    settings, tasks = plan.settings, list[Task]()
    assert isinstance(settings, SearchSettings)
    for data in plan.datasets:
        rows = random.Random(seed).sample(list(data.splits["train"]), data.sizes["train"])
        sample = dataclasses.replace(data, splits={**data.splits, "train": rows[: given.rows]})
        tasks.append(searchable_task(sample, settings, {}))
    searched, unseen = tasks[: len(given.searched)], tasks[len(given.searched) :]

    def slice_of(own: Sequence[Task]) -> Choices:
        search = job(searched_slice, own, settings, given.seconds * len(own))
        return records.get(f"slice/{seed}/{'+'.join(one.name for one in own)}", search)["slice"]

    @functools.cache  # Two searches often end at the same slice.
    def alone(place: int, **part: str | float) -> dict[str, float]:
        return trained([[unseen[place]]], settings, part)

    for place, task in enumerate(unseen):
        arms = {f"Slice of {one.name}": slice_of([one]) for one in searched}
        arms |= {MAS: slice_of(searched), "Its own slice": slice_of([task]), "Whole encoder": {}}
        for arm, part in arms.items():
            records.get(f"score/{seed}/{arm}/{task.name}", job(alone, place, **part))
    in_stages = [tasks[: count + 1] for count in range(len(tasks))]
    for arm, stages in {"MT-DNN": [tasks], "ERNIE 2.0": in_stages}.items():
        records.get(f"score/{seed}/Whole encoder, as in {arm}/", job(trained, stages, settings, {}))


def print_records(records: Records) -> None:
    scores = collections.defaultdict[str, dict[tuple[str, str], float]](dict)
    for record in records.starting("score/"):
        _, seed, arm, _ = record["key"].split("/")
        scores[arm] |= {(task, seed): own for task, own in record.items() if task != "key"}
    runs, rows = sorted(scores[MAS]), []
    names = sorted({task for task, _ in runs})
    for arm, own in scores.items():
        means = (statistics.fmean(own[run] for run in runs if run[0] == name) for name in names)
        lead = paired([scores[MAS][run] for run in runs], [own[run] for run in runs])
        rows.append([arm, *(f"{mean:.1f}" for mean in means), "" if arm == MAS else lead])
    print_table(["Test accuracy", *names, "The lead of MAS"], rows)
    for record in records.starting("slice/"):
        print(record["key"], record["slice"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searched", nargs="*", default=[])
    parser.add_argument("--unseen", nargs="*", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rows", type=int, default=2500)
    parser.add_argument("--seconds", type=float, default=45, help="Of a search, for each task.")
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/multi_task.jsonl"
    )
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    records = Records(given.records)
    for seed in given.seeds if given.searched else ():
        measure(records, given, seed)
    print_records(records)


if __name__ == "__main__":
    main()
