"""Checks the report's forecast for twice the labels, by giving the model twice the labels.

    python benchmarks/forecast.py --data=FOLDER

The model is `frozen`, which takes seconds. Its rows are random ones, and it is tested on up to
1,000 of the task's test rows.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tables import print_table
from trainings import COLUMNS

from casmas_tf import TrainSettings, run_train
from casmas_tf.data.sources import Source
from casmas_tf.files import write_text
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

_TASKS, _SIZES = ("banking77", "trec", "sst2", "ag_news"), (300, 600, 1200)


def curves(task: Path) -> Iterator[Any]:
    columns: Any = COLUMNS.get(task.name, {})
    splits = load_data(Source.parse(str(task)), DataSettings(**columns)).splits
    train, test = (random.Random(0).sample(splits[s], len(splits[s])) for s in ("train", "test"))
    for size in _SIZES:
        labels = {example.label for example in train[:size]}
        rows = {"train": train[:size], "test": [one for one in test[:1000] if one.label in labels]}
        with tempfile.TemporaryDirectory() as folder:
            for split, examples in rows.items():
                lines = (json.dumps({"text": one.first, "label": one.label}) for one in examples)
                write_text(Path(folder, "rows", f"{split}.jsonl"), "\n".join(lines))
            places: Any = {"tasks": f"{folder}/rows", "run_dir": f"{folder}/run"}
            result = run_train(TrainSettings(**places, cell="frozen", embeddings="auto"))
            yield result["tasks"]["rows"]["review"]["learning_curve"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    rows = [
        [
            name,
            str(now["rows"]),
            *(f"{s:.1f}" for s in (now["score"], now["doubled"], then["score"])),
        ]
        for name in _TASKS
        for now, then in itertools.pairwise(curves(parser.parse_args().data / name))
    ]
    print_table(["Task", "Training rows", "Accuracy", "Forecast", "With twice the rows"], rows)


if __name__ == "__main__":
    main()
