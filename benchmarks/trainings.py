"""Records real trainings of a fixed pool of networks on many tasks, for `portfolio.py` to replay.

    python benchmarks/trainings.py --data=FOLDER --records=FOLDER

It takes about an hour on one core, and resumes. No test split is read: each task's training split
is cut into rows to train on and rows on which the replayed searches are checked.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.cells.choice import linear_member
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.text.ensemble.space import text_space
from casmas_tf.runs.archives import Archive, read_archive, write_archive
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import Choices
from casmas_tf.spaces.search_space import SearchSpace

TASKS = {
    "single_texts": ("sst2", "trec", "ag_news", "banking77", "cola", "reviews/apparel"),
    "pairs": ("sick", "snli", "glue/QNLI", "stsb"),
}
COLUMNS: dict[str, Any] = {"ag_news": {"label_column": "1", "text_column": "2+3"}}
_DRAWN = 18
# These did well in trials on the validation splits of the same tasks. Other choices take option 0.
_PROMISING: list[Choices] = [
    {"vector_optimizer": "sgd", "adversarial": 0.1, "alignment": False},
    {
        "dropout": 0.15,
        "word_dropout": 0.0,
        "learning_rate": 0.008,
        "adversarial": 0.1,
        "alignment": False,
    },
    {"pooling": "attention", "units": 32, "vector_optimizer": "sgd", "word_dropout": 0.0},
]
POOL = _DRAWN + len(_PROMISING)
_TRAIN, _VALIDATION, _CHECK = 4000, 1000, 1000


def pool_picks(space: SearchSpace, number: int) -> list[int]:
    """Every third network is drawn uniformly. The others lean towards the first options."""
    if number > _DRAWN:
        return picks_near(space, "tanh", _PROMISING[number - _DRAWN - 1])
    generator = random.Random(number)
    return [
        0 if generator.random() < 0.4 and number % 3 else generator.randrange(size)
        for size in space.sizes
    ]


def load(name: str, folder: Path) -> tuple[Any, SearchSettings]:
    """Returns a task with a slice of its training rows in the place of the test split."""
    settings = SearchSettings(tasks=str(folder / name), run_dir="unused", **COLUMNS.get(name, {}))
    data: Any = load_data(single_source(settings.tasks), settings)
    train, validation = (
        random.Random(0).sample(data.splits[s], len(data.splits[s]))
        for s in ("train", "validation")
    )
    checked = min(_CHECK, len(train) // 4)
    splits = {
        "train": train[checked:][:_TRAIN],
        "validation": validation[:_VALIDATION],
        "test": train[:checked],
    }
    origins = dict.fromkeys(
        splits, "a sample"
    )  # So the linear path does not learn validation rows.
    return dataclasses.replace(data, splits=splits, origins=origins), settings


def path_of(records: Path, name: str, number: int) -> Path:
    return records / f"{name.replace('/', '-')}-{number}.npz"


def record(name: str, folder: Path, records: Path, pool: int) -> None:
    """Trains the linear path as number 0, and then each network until it peaks."""
    from casmas_tf.kinds.text.model.validation import outputs_of
    from casmas_tf.running.model_search.members import fresh, train_member
    from casmas_tf.running.stages import Stages
    from casmas_tf.running.task_building import searchable_task

    data, settings = load(name, folder)
    space = text_space([data], settings)
    task = searchable_task(data, settings, space.fixed)
    for number in range(pool + 1):
        if (path := path_of(records, name, number)).exists():
            continue
        member = member_at(space, pool_picks(space, number)) if number else linear_member()
        member["choices"] = {**member["choices"], "trial": number}
        linear = (
            read_archive(path_of(records, name, 0), "").arrays["validation"] if number else None
        )
        began, own = time.process_time(), fresh(task, member, settings)
        with tempfile.TemporaryDirectory() as scratch:
            trained = train_member(own, settings, Stages(Path(scratch), Path(scratch)), linear)
        header = {
            "member": member,
            "history": trained.training["history"],
            "seconds": time.process_time() - began,
            "mean_tokens": task.description["mean_tokens"],
        }
        check = outputs_of(own, "test", np.arange(own.size("test"))).astype(np.float32)
        write_archive(path, Archive({"validation": trained.outputs, "check": check}, header))
        print(name, number, f"{header['seconds']:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--records", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=[*itertools.chain(*TASKS.values())])
    parser.add_argument("--pool", type=int, default=POOL)
    given = parser.parse_args()
    for name in given.tasks:  # A process for each task gives its memory back.
        arguments = (name, given.data, given.records, given.pool)
        process = multiprocessing.get_context("spawn").Process(target=record, args=arguments)
        process.start()
        process.join()


if __name__ == "__main__":
    main()
