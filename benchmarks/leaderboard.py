"""Tunes and trains every reference encoder at the size of a searched cell, and ranks them all.

    python benchmarks/leaderboard.py --tasks=DATA/sick --searched=sick-cell --study_dir=runs/board

It resumes. Repeat it on a quiet machine for the latencies, which are measured at the end.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from records import Record, Records
from tables import print_table

import casmas_tf
from casmas_tf.cells.choice import REFERENCE_CELLS, Cell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.reports.leaderboards import leaderboard_figure, leaderboard_table, ranked
from casmas_tf.training.devices import configure_devices
from casmas_tf.zoo.entries import Zoo

FLAGS = flags.FLAGS
flags.DEFINE_string("tasks", None, "The folder of sentence pairs.", required=True)
flags.DEFINE_string("searched", None, "The cell that was searched on it.", required=True)
flags.DEFINE_string("study_dir", None, "Where the runs go.", required=True)
flags.DEFINE_list("encoders", ["searched", *REFERENCE_CELLS], "Those to rank.")
flags.DEFINE_integer("epochs", 8, "Of each training.")
flags.DEFINE_integer("trials", 4, "Of the learning rate and dropout, the same for all.")
flags.DEFINE_integer("seeds", 1, "Trainings with the best settings. Tuning has another seed.")
flags.DEFINE_integer("threads", 0, "As for casmas.")
flags.DEFINE_string("records", "", "Keeps what tuning chose. By default in --study_dir.")
flags.DEFINE_string("plot", "", "A file for the picture.")

_WIDTH = 64


def encoder_weights(cell: Cell, units: int) -> int:
    shared = SharedWeights(cell, units=units, seed=0)
    encoder = shared.encoder("encoder", input_size=_WIDTH).extract()
    return sum(variable.shape.num_elements() for variable in encoder.variables.values())


def matching_units(cell: Cell, weights: int) -> int:
    """The width at which the encoder comes closest to so many weights."""
    count = functools.cache(functools.partial(encoder_weights, cell))
    low, high = 8, 256
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if count(middle) <= weights else (low, middle)
    return min(low, high, key=lambda units: abs(count(units) - weights))


def trained(name: str) -> dict[str, Any]:
    """Its `runs`, as `compare` names them, and the settings that tuning chose."""
    searched, home = Zoo().cell(FLAGS.searched), Path(FLAGS.study_dir) / name
    cell = searched if name == "searched" else name
    units = matching_units(cell, encoder_weights(searched, _WIDTH))
    common: Record = {
        **{"tasks": FLAGS.tasks, "cell": str(cell), "units": units, "input_size": _WIDTH},
        **{"retrain_epochs": FLAGS.epochs, "threads": FLAGS.threads},
    }
    tuning = casmas_tf.TuneSettings(**common, trials=FLAGS.trials, run_dir=home / "tune")

    def tune() -> Record:
        best = casmas_tf.run_tune(tuning)["best"]
        return {
            "validation": best["score"],
            "values": {k: str(v) for k, v in best["values"].items()},
        }

    key = f"{cell}, {units} units, {FLAGS.epochs} epochs, {FLAGS.trials} trials"
    tuned = Records(Path(FLAGS.records or f"{FLAGS.study_dir}/tuned.jsonl")).get(key, tune)
    best: Record = {name: float(value) for name, value in tuned["values"].items()}
    runs = [str(home / f"seed-{seed}") for seed in range(1, FLAGS.seeds + 1)]
    for seed, run in enumerate(runs, start=1):
        casmas_tf.run_train(casmas_tf.TrainSettings(**common, **best, seed=seed, run_dir=run))
    return {"runs": "+".join(runs), "name": name, "units": units, **best}


def main(_: Sequence[str]) -> None:
    configure_devices(FLAGS.threads)
    entries = list(map(trained, FLAGS.encoders))
    settings = casmas_tf.CompareSettings(runs=[one["runs"] for one in entries], leaderboard=True)
    ((task, compared),) = casmas_tf.run_compare(settings)["tasks"].items()
    rows = [row | entry for row, entry in zip(compared["comparison"], entries, strict=True)]
    heading, *table = leaderboard_table(rows, "test")
    in_order: list[Any] = ranked(rows)
    more = [
        [
            *(str(row["units"]), f"{row['learning_rate']:.2g}", f"{row['dropout']:.2g}"),
            f"{row['lead']['p_value']:.3f}" if "lead" in row else "",
        ]
        for row in in_order
    ]
    print_table(
        [*heading, "Units", "Rate", "Dropout", f"p against {FLAGS.encoders[0]}"],
        [[*one, *other] for one, other in zip(table, more, strict=True)],
    )
    if FLAGS.plot:
        leaderboard_figure({task: rows}, "test").savefig(FLAGS.plot, dpi=110)


if __name__ == "__main__":
    app.run(main)
