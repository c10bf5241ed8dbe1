"""Measures default searches on SQuAD, with the pretrained encoder and without it.

    python benchmarks/squad.py
    python benchmarks/squad.py --data=FOLDER --study_dir=runs/squad --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
On two quiet cores, a seed takes up to 15 minutes with the encoder and eight without it.
"""

import argparse
import functools
import itertools
from pathlib import Path

from records import Record, Records
from sequences import Study
from tables import print_table

_EMBEDDINGS = ("auto", "learned")
_COLUMNS = {
    "cell": "F1",
    "exact_match": "Exact match",
    "linear": "`linear`",
    "frozen": "`frozen`",
    "lstm": "`lstm`",
    "members": "Members",
    "seconds": "Seconds",
    "gb": "GB",
}


def search(study: Study, task: Path, embeddings: str, seed: int) -> Record:
    flags = (f"--tasks={task}", f"--embeddings={embeddings}", f"--seed={seed}")
    result, cost = study.run(f"{embeddings}-{seed}", "search", *flags)
    (found,), trials = result["tasks"].values(), result["search"]["trials"]
    return {
        **{row["name"]: row["score"] for row in found["comparison"]},
        "exact_match": found["test"]["exact_match"],
        "members": " + ".join(trials[number]["cell"] for number in result["search"]["chosen"]),
        **{"seconds": round(cost["seconds"]), "gb": cost["gb"], "weights": found["weights"]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    kept = Path(__file__).parent / "records" / "squad.jsonl"
    parser.add_argument("--records", type=Path, default=kept)
    parser.add_argument("--embeddings", nargs="+", default=_EMBEDDINGS, choices=_EMBEDDINGS)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        study = Study(given.data, given.study_dir.absolute())
        for seed, embeddings in itertools.product(range(given.seeds), given.embeddings):
            run = functools.partial(search, study, given.data / "squad", embeddings, seed)
            records.get(f"{embeddings} {seed}", run)
    rows = [
        [one["key"], *(str(one.get(name, "")) for name in _COLUMNS)] for one in records.starting("")
    ]
    print_table(["`--embeddings` and seed", *_COLUMNS.values()], rows)


if __name__ == "__main__":
    main()
