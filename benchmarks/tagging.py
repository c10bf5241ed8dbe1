"""Measures searches on five tagging tasks, with and without the encoder, beside a CRFsuite model.

    python benchmarks/tagging.py
    python benchmarks/tagging.py --data=FOLDER --study_dir=runs/tagging --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
A search takes up to a quarter of an hour on two cores, and needs a quiet machine.
"""

import argparse
import functools
import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pycrfsuite
from records import Record, Records
from sequences import Study
from tables import print_table

from casmas_tf.cells.choice import is_network
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.tagging import scoring
from casmas_tf.kinds.tagging.description import metric_of
from casmas_tf.settings import DataSettings

_TASKS = ("conll2003", "wnut17", "fashion_brands", "snips", "ud_partut")
_SEARCHES = {"encoder": "auto", "search": "learned"}  # A record's key, and its --embeddings.
_BASELINES = {"linear": "Linear path", "frozen": "Frozen encoder", "lstm": "LSTM"}
_PENALTIES = ((0.1, 0.1), (0.0, 0.1))  # L1 and L2.


def features_of(tokens: Sequence[str]) -> list[list[str]]:
    """Returns each word with its affixes and shape, and the two words on either side."""

    def own(place: int, offset: int) -> list[str]:
        if not 0 <= place + offset < len(tokens):
            return ["edge"]
        word = tokens[place + offset]
        shape = re.sub(r"\d+", "d", re.sub("[A-Z]+", "X", re.sub("[a-z]+", "x", word)))
        sizes = range(1, 5) if not offset else [3] if abs(offset) == 1 else []
        affixes = [f"{n}:{part}" for n in sizes for part in (f"<{word[:n]}", f"{word[-n:]}>")]
        return [f"word={word.lower()}", f"shape={shape}", *affixes]

    return [
        ["bias", *(f"{offset}:{one}" for offset in range(-2, 3) for one in own(place, offset))]
        for place in range(len(tokens))
    ]


def crfsuite(task: Path) -> Record:
    """Fits a CRF by L-BFGS for each pair of penalties, and keeps the best on validation."""
    data: Any = load_data(single_source([str(task)]), DataSettings(kind="tagging"))
    began, trainer, fits = time.monotonic(), pycrfsuite.Trainer(verbose=False), []
    for one in data.splits["train"]:
        trainer.append(features_of(one.tokens), one.tags)
    for l1, l2 in _PENALTIES:
        options = {"max_iterations": 100, "feature.possible_transitions": True}
        trainer.set_params({"c1": l1, "c2": l2, **options})
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(f"{folder}/model")
            tagger, scores = pycrfsuite.Tagger(), {}
            tagger.open(f"{folder}/model")
            for split in ("validation", "test"):
                found = [tagger.tag(features_of(one.tokens)) for one in data.splits[split]]
                evaluation = scoring.evaluation_of(data.splits[split], found, data.has_spans)
                scores[split] = evaluation.scores[metric_of(data.has_spans)]
        fits.append(scores)
    return {**max(fits, key=lambda fit: fit["validation"]), "seconds": time.monotonic() - began}


def search(study: Study, task: Path, seed: int, embeddings: str) -> Record:
    flags = (f"--tasks={task}", "--kind=tagging", f"--seed={seed}", f"--embeddings={embeddings}")
    result, cost = study.run(f"{task.name}-{embeddings}-{seed}", "search", *flags)
    (found,), trials = result["tasks"].values(), result["search"]["trials"]
    return {
        **{row["name"]: row["score"] for row in found["comparison"]},
        **{"seconds": cost["seconds"], "gb": cost["gb"], "weights": found["weights"]},
        "networks": sum(map(is_network, trials)),
    }


def print_records(records: Records) -> None:
    rows = []
    for task, (key, embeddings) in itertools.product(_TASKS, _SEARCHES.items()):
        runs, peers = records.starting(f"{key} {task} "), records.starting(f"crfsuite {task}")
        if runs:
            means = {k: statistics.fmean(one[k] for one in runs) for k in runs[0] if k != "key"}
            rows.append(
                [
                    task,
                    embeddings,
                    ", ".join(f"{one['cell']:.1f}" for one in runs),
                    f"{peers[0]['test']:.1f} in {peers[0]['seconds']:.0f} s" if peers else "",
                    *(f"{means[name]:.1f}" if name in means else "" for name in _BASELINES),
                    f"{means['weights'] / 1e6:.1f}",
                    f"{max(one['seconds'] for one in runs):.0f}",
                    f"{max(one['gb'] for one in runs):.1f}",
                ]
            )
    heads = ["Task", "--embeddings", "casmas", "CRFsuite", *_BASELINES.values()]
    print_table([*heads, "Million weights", "Seconds", "GB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--study_dir", type=Path)
    kept = Path(__file__).parent / "records" / "tagging.jsonl"
    parser.add_argument("--records", type=Path, default=kept)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tasks", nargs="+", choices=_TASKS, default=_TASKS)
    parser.add_argument("--searches", nargs="+", choices=_SEARCHES, default=_SEARCHES)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        study = Study(given.data, given.study_dir.absolute())
        for task in given.tasks:
            records.get(f"crfsuite {task}", functools.partial(crfsuite, given.data / task))
        for seed in range(given.seeds):
            for task, key in itertools.product(given.tasks, given.searches):
                run = functools.partial(search, study, given.data / task, seed, _SEARCHES[key])
                records.get(f"{key} {task} {seed}", run)
    print_records(records)


if __name__ == "__main__":
    main()
