"""Runs the default search, on its pretrained encoder, beside what a user might pick instead.

    python benchmarks/pretrained.py
    python benchmarks/pretrained.py --data=FOLDER --study_dir=runs/study --peers_python=PYTHON

The first form prints the kept records. The second measures what `--records` lacks, one run at a
time, and resumes. A run takes up to eight minutes and needs a quiet machine. PYTHON has
sentence-transformers and setfit.
"""

import argparse
import collections
import functools
import itertools
import json
import random
import shutil
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from model_search import timed
from records import Record, Records
from tables import print_table
from trainings import COLUMNS

from casmas_tf.data.task_lists import single_source
from casmas_tf.files import write_text
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import SearchSettings

TASKS = {
    "Banking77, 10 rows a class": "banking77-10",
    "Banking77": "banking77",
    "SST-2": "sst2",
    "TREC": "trec",
    "AG News": "ag_news",
    "SICK": "sick",
    "ChnSentiCorp": "chnsenticorp",
}
FURTHER_TASKS = {  # The encoder's members were not developed on these.
    "Snips' intents, 10 rows a class": "snips-10",
    "Book reviews": "reviews/books",
    "Kitchen reviews": "reviews/kitchen_housewares",
    "CoLA": "cola",
    "RTE": "glue/RTE",
    "MNLI": "mnli",
    "ChnSentiCorp, 100 rows a class": "chnsenticorp-100",
}
PEERS = {
    "tfidf": "scikit-learn on TF-IDF",
    "sentence_vectors": "scikit-learn on sentence-transformers",
    "setfit": "SetFit, in the same time",
}
_HERE = Path(__file__).parent


def copy_of(name: str, seed: int, given: argparse.Namespace) -> Path:
    """Writes the splits that all contenders get. Of a sample, a fifth is for validation."""
    source, _, rows = name.partition("-")
    settings = SearchSettings(tasks=given.data / source, run_dir="-", **COLUMNS.get(source, {}))
    splits: Any = dict(load_data(single_source(settings.tasks), settings).splits)
    if rows:
        by_class = collections.defaultdict(list)
        for example in splits["train"]:
            by_class[example.label].append(example)
        drawn = [random.Random(seed).sample(own, int(rows)) for own in by_class.values()]
        splits["validation"] = [example for own in drawn for example in own[: int(rows) // 5]]
        splits["train"] = [example for own in drawn for example in own[int(rows) // 5 :]]
    # Under its own name, a task of GLUE would get its official metric in place of accuracy.
    return written(given.study_dir / f"data-{seed}" / f"{name.replace('/', '-')}-rows", splits)


def written(folder: Path, splits: Mapping[str, Sequence[Any]]) -> Path:
    for split, examples in splits.items():
        columns = ("text",) if len(examples[0].texts) == 1 else ("first", "second")
        lines = (dict(zip(columns, one.texts, strict=True), label=one.label) for one in examples)
        write_text(folder / f"{split}.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines))
    return folder


def search(name: str, seed: int, given: argparse.Namespace) -> Record:
    data, run = copy_of(name, seed, given), given.study_dir / f"{name}-{seed}"
    shutil.rmtree(run, ignore_errors=True)  # A resumed run would report only a part of its time.
    flags = [f"--tasks={data}", f"--run_dir={run}", f"--seed={seed}"]
    _, cost = timed(sys.executable, "-m", "casmas_tf", "search", *flags)
    (task,) = json.loads((run / "result.json").read_text())["tasks"].values()
    serving = [f"--models={run}", f"--tasks={data}", "--batch_sizes=1", "--seconds=2"]
    table, _ = timed(sys.executable, _HERE / "serving.py", *serving)
    return {
        **{row["name"]: row["score"] for row in task["comparison"]},
        **cost,
        "ms": float(table.split(" ms |")[0].split()[-1]),
        "weights": task["weights"],
        "encoder": json.loads((run / "run.json").read_text())["settings"]["embeddings"],
    }


def peer(name: str, program: str, records: Records, given: argparse.Namespace) -> Record:
    """A peer gets the same encoder as casmas, and the time of its slowest seed."""
    ours = records.starting(f"{name} casmas ")
    model = ours[0]["encoder"].removeprefix("hf://").partition("@")[0]
    flags = [f"--seconds={max(run['seconds'] for run in ours)}", f"--model={model}"]
    command = [given.peers_python, _HERE / "peers.py", program, copy_of(name, 0, given), *flags]
    output, cost = timed(*command)
    return {"cell": float(output.split()[-1]), **cost}


def measure(records: Records, given: argparse.Namespace) -> None:
    for seed, name in itertools.product(range(given.seeds), given.tasks):
        records.get(f"{name} casmas {seed}", functools.partial(search, name, seed, given))
    for name, program in itertools.product(given.tasks, given.peers if given.peers_python else ()):
        records.get(f"{name} {program} 0", functools.partial(peer, name, program, records, given))


def rows(records: Records, tasks: dict[str, str]) -> Iterator[list[str]]:
    def row(title: str, arm: str, figure: str, form: str, summary: Any = statistics.fmean) -> Any:
        found = (records.starting(f"{name} {arm} ") for name in tasks.values())
        figures = ([run[figure] for run in runs if figure in run] for runs in found)
        return [title, *(form.format(summary(own)) if own else "" for own in figures)]

    for arm, title in PEERS.items():
        yield row(title, arm, "cell", "{:.1f}")
    for baseline in ("linear", "frozen"):
        yield row(f"`{baseline}`", "casmas", baseline, "{:.1f}")
    yield row("**casmas**", "casmas", "cell", "**{:.1f}**")
    yield row("Seeds", "casmas", "cell", "{}", len)
    yield row("Most seconds", "casmas", "seconds", "{:.0f}", max)
    yield row("Most GB", "casmas", "gb", "{:.1f}", max)
    yield row("Million weights", "casmas", "weights", "{:.0f}", lambda n: statistics.fmean(n) / 1e6)
    yield row("Milliseconds an answer", "casmas", "ms", "{:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "study_dir", "peers_python"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--records", type=Path, default=_HERE / "records" / "pretrained.jsonl")
    parser.add_argument("--tasks", nargs="+", default=[*(TASKS | FURTHER_TASKS).values()])
    parser.add_argument("--peers", nargs="*", default=[*PEERS], choices=[*PEERS])
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        measure(records, given)
    for tasks in (TASKS, FURTHER_TASKS):
        shown = [row for row in rows(records, tasks) if any(row[1:])]
        print_table(["Test accuracy", *tasks], shown)


if __name__ == "__main__":
    main()
