"""Measures what it costs to leave the words of single rows out of a model.

    python benchmarks/rare_words.py
    python benchmarks/rare_words.py --data=FOLDER --study_dir=runs/rare_words --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
Each search has a fixed number of trials, so the machine need not be quiet. A seed takes about 15
minutes of one core.
"""

import argparse
import functools
import statistics
from pathlib import Path

from records import Record, Records
from sequences import Study
from tables import print_table

_TASKS = {
    **dict.fromkeys(("sick", "sst2", "trec", "banking77"), "text"),
    **dict.fromkeys(("ud_partut", "wnut17", "fashion_brands"), "tagging"),
    "squad": "reading",
}
_FLAGS = {"without": "--nokeep_rare_words", "with": "--keep_rare_words"}


def search(study: Study, task: Path, words: str, seed: int) -> Record:
    flags = (f"--tasks={task}", f"--kind={_TASKS[task.name]}", _FLAGS[words], f"--seed={seed}")
    budget = ("--trials=1", "--baselines=linear", "--threads=1")
    result, _ = study.run(
        f"{task.name}-{words}-{seed}", "search", "--embeddings=learned", *flags, *budget
    )
    (found,) = result["tasks"].values()
    return {row["name"]: row["score"] for row in found["comparison"]}


def print_records(records: Records) -> None:
    rows = []
    for task in _TASKS:
        runs = (records.starting(f"{task} {words} ") for words in _FLAGS)
        means = (f"{statistics.fmean(r['cell'] for r in own):.1f}" if own else "" for own in runs)
        rows.append([task, *means])
    print_table(["Task", *_FLAGS.values()], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    kept = Path(__file__).parent / "records" / "rare_words.jsonl"
    parser.add_argument("--records", type=Path, default=kept)
    parser.add_argument("--tasks", nargs="+", choices=_TASKS, default=_TASKS)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    records = Records(given.records)
    for seed in range(given.seeds) if given.data else ():
        study = Study(given.data, given.study_dir.absolute())
        for task in given.tasks:
            for words in _FLAGS:
                run = functools.partial(search, study, given.data / task, words, seed)
                records.get(f"{task} {words} {seed}", run)
    print_records(records)


if __name__ == "__main__":
    main()
