"""Measures what a language model of the reviews' training texts gives a domain's 500 labels.

    python benchmarks/pretraining.py
    python benchmarks/pretraining.py --data=FOLDER --study_dir=runs/pretraining --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
It takes half an hour on one core.
"""

import argparse
import functools
import json
import random
import statistics
import subprocess
import sys
from pathlib import Path

from records import Record, Records
from sequences import Study
from tables import print_table

from casmas_tf.files import write_text

_DOMAINS = ("books", "electronics", "kitchen_housewares")
_CELL = ("--cell=tanh,0:relu", "--units=128")
_PRETRAINING = (
    *(*_CELL, "--both_directions", "--vocabulary_size=10000", "--batch_size=32", "--max_tokens=32"),
    *("--learning_rate=0.004", "--dropout=0.15", "--retrain_epochs=5"),
)
_TRAINING = ("train", "--batch_size=16", "--max_tokens=200", "--retrain_epochs=8")
_SEARCH = ("search", "--embeddings=learned", "--trials=2", "--baselines=")


def ways_with(model: Path) -> dict[str, tuple[str, ...]]:
    return {
        "The same network from scratch": (*_TRAINING, *_CELL, "--learning_rate=0.005"),
        "Fine-tuned": (*_TRAINING, f"--cell={model}"),
        "Frozen": (*_TRAINING, "--cell=tanh", "--units=48", f"--embeddings={model}"),
        "Linear model": ("train", "--cell=linear"),
        "Model search": _SEARCH,
        "Model search, frozen": (*_SEARCH, f"--embeddings={model}"),
    }


def pretrain(reviews: Path, model: Path) -> None:
    """Trains on the texts of all domains' training files, of which 400 are held out."""
    rows = (row for path in sorted(reviews.glob("*/train.jsonl")) for row in path.open())
    texts = [" ".join(json.loads(row)["text"].split()) for row in rows]
    random.Random(0).shuffle(texts)
    corpus = model.with_name("reviews")
    for split, own in {
        "train": texts[:-400],
        "valid": texts[-400:-200],
        "test": texts[-200:],
    }.items():
        write_text(corpus / f"{split}.txt", "\n".join([*own, ""]))
    flags = [*_PRETRAINING, f"--tasks={corpus}", f"--run_dir={model}"]
    subprocess.run([sys.executable, "-m", "casmas_tf", "train", *flags], check=True)


def measure(study: Study, task: Path, arguments: tuple[str, ...]) -> Record:
    result, cost = study.run("task", *arguments, f"--tasks={task}")
    return {"test": result["tasks"][task.name]["test"]["accuracy"], "seconds": cost["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--study_dir", type=Path)
    kept = Path(__file__).parent / "records" / "pretraining.jsonl"
    parser.add_argument("--records", type=Path, default=kept)
    given = parser.parse_args()
    home, records, rows = Path(given.study_dir or "").absolute(), Records(given.records), []
    reviews, study = given.data / "reviews", Study(given.data, home)
    if given.study_dir:
        pretrain(reviews, home / "lm_reviews")
    for way, flags in ways_with(home / "lm_reviews").items():
        runs = [
            records.get(f"{way}: {name}", functools.partial(measure, study, reviews / name, flags))
            for name in _DOMAINS
        ]
        score, seconds = (statistics.fmean(one[key] for one in runs) for key in ("test", "seconds"))
        rows.append(
            [way, *(f"{one['test']:.1f}" for one in runs), f"{score:.1f}", f"{seconds:.0f}"]
        )
    print_table(["Model", *_DOMAINS, "Mean", "Seconds"], rows)


if __name__ == "__main__":
    main()
