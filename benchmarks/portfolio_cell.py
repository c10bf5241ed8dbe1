"""Tries the cell that was found for language in the first network of the other kinds' portfolios.

    python benchmarks/portfolio_cell.py
    python benchmarks/portfolio_cell.py --data=FOLDER

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
Each network is trained alone, as a trial is, on learned word vectors and with three seeds. The
scores are those of the validation split, since they decide a default.
"""

import argparse
import dataclasses
import functools
import statistics
import tempfile
import time
from pathlib import Path

from records import Record, Records
from tables import print_table

from casmas_tf.cells.equations import PTB_CELL
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import load_data, require
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.members import fresh, train_member
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.training.devices import configure_devices

_TASKS = ["trec", "sick", "fashion_brands", "msrvtt_talk"]
_SEEDS = (0, 1, 2)


@functools.lru_cache(1)
def prepared(folder: Path) -> tuple[Task, MemberSpec, SearchSettings]:
    settings = SearchSettings(tasks=[str(folder)], run_dir="-", embeddings="learned")
    data = load_data(single_source(settings.tasks), settings)
    kind = require(data.kind, SearchesModels, "A portfolio")
    space, first = kind.model_space([data], settings), kind.portfolio([data], "")[0]
    member = member_at(space, picks_near(space, first["cell"], first["choices"]))
    return searchable_task(data, settings, space.fixed), member, settings


def train(folder: Path, cell: str, seed: int) -> Record:
    task, member, settings = prepared(folder)
    member, began = {**member, "cell": cell or member["cell"]}, time.process_time()
    settings = dataclasses.replace(settings, seed=seed)
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(Path(scratch), Path(scratch), shows_progress=False)
        trained = train_member(fresh(task, member, settings), settings, stages)
    return {"score": task.validation.score(trained.outputs), "seconds": time.process_time() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--tasks", nargs="+", default=_TASKS)
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/portfolio_cell.jsonl"
    )
    given = parser.parse_args()
    records, rows = Records(given.records), []
    configure_devices(1)
    for name in given.tasks:
        for title, cell in {"The portfolio's": "", "ptb-cell": PTB_CELL}.items():
            runs = [
                records.get(
                    f"{name} {title} {seed}",
                    functools.partial(train, given.data / name, cell, seed),
                )
                for seed in _SEEDS
            ]
            scores, seconds = ([run[key] for run in runs] for key in ("score", "seconds"))
            score = f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}"
            rows.append([name, title, score, f"{statistics.fmean(seconds):.0f}"])
    print_table(["Task", "Cell", "Validation score", "Processor seconds"], rows)


if __name__ == "__main__":
    main()
