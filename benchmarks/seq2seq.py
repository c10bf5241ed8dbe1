"""Measures default searches of sources with targets, and of questions about pictures.

    python benchmarks/seq2seq.py
    python benchmarks/seq2seq.py --data=FOLDER --study_dir=runs/seq2seq --parts fre dut

The first form prints the kept records. The second measures those `--parts` that `--records` lacks,
and needs a quiet machine. An answer's time is the median over 200 test rows, each sent alone to the
export in a session, as TF Serving runs it.
"""

import argparse
import functools
import json
import statistics
from pathlib import Path

import numpy as np
from records import Record, Records
from sequences import Study
from tables import print_table

from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

_PARTS = {
    "fre": ("g2p/fre", "--minutes=10"),
    "dut": ("g2p/dut", "--minutes=10"),
    "multi30k": ("multi30k", "--minutes=45"),
    "easy_vqa": ("easy_vqa", "--minutes=6", "--baselines=linear"),
}
_TIMED_ROWS, _BINS = 200, 10


def search(study: Study, data: Path, name: str) -> Record:
    folder, *flags = _PARTS[name]
    result, cost = study.run(name, "search", f"--tasks={data / folder}", *flags)
    task = result["tasks"][name]
    record = {"metric": task["metric"], "test": task["test"], "weights": task["weights"]}
    record |= {"seconds": cost["seconds"], "gb": cost["gb"]}
    record["baseline"] = {row["name"]: row["score"] for row in task["comparison"][1:]}
    if task["kind"] == "seq2seq":
        examples = json.loads((study.home / name / f"examples/{name}.json").read_text())["test"]
        record["calibration_error"] = calibration_error(examples)
        record["ms"] = milliseconds(study.home / name / task["exports"]["model"], data / folder)
    return record


def calibration_error(examples: Record) -> float:
    """The mean gap between confidence and exact match, in bins of equally many rows."""
    sure, right = np.array(examples["confidence"]), np.array(examples["exact_match"])
    bins = np.array_split(np.argsort(sure), _BINS)
    return statistics.fmean(abs(100 * sure[rows].mean() - right[rows].mean()) for rows in bins)


def milliseconds(export: Path, task: Path) -> float:
    from casmas_tf.export.timing import served

    test = load_data(single_source([str(task)]), DataSettings()).splits["test"]
    with served(export) as model:
        rows = test[:: len(test) // _TIMED_ROWS]
        return 1000 * statistics.median(model.seconds({"source": [row.source]}) for row in rows)


def row_of(record: Record) -> list[str]:
    ((baseline, score),), metric = record["baseline"].items(), record["metric"]
    figures = (record.get(key) for key in ("calibration_error", "ms", "gb"))
    return [
        record["key"],
        f"{metric} {record['test'][metric]:.1f}",
        f"{baseline} {score:.1f}",
        *("" if figure is None else f"{figure:.1f}" for figure in figures),
        f"{record['seconds'] / 60:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--study_dir", type=Path, default=Path("runs/seq2seq"))
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/seq2seq.jsonl"
    )
    parser.add_argument("--parts", nargs="*", choices=_PARTS, default=[])
    given = parser.parse_args()
    records, study = Records(given.records), Study(given.data, given.study_dir.absolute())
    for name in given.parts:
        records.get(name, functools.partial(search, study, given.data, name))
    heading = [
        "Task",
        "Test score",
        "Baseline",
        "Calibration error",
        "Milliseconds",
        "GB",
        "Minutes",
    ]
    print_table(heading, list(map(row_of, records.starting(""))))


if __name__ == "__main__":
    main()
