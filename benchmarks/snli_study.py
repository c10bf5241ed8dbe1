"""The task, the sizes and the random cells that the studies of the search have in common."""

import random
from pathlib import Path

from absl import flags
from alone import Alone
from records import Records

from casmas_tf.cells.spec import ACTIVATIONS, CellSpec
from casmas_tf.settings import SearchSettings
from casmas_tf.training.devices import configure_devices

FLAGS = flags.FLAGS
flags.DEFINE_string("snli", "", "The task's folder. Only what is not yet recorded needs it.")
flags.DEFINE_string(
    "records",
    str(Path(__file__).parent / "records/snli.jsonl"),
    "The measurements so far. Name a new file to make all of them again.",
)


def random_cells(count: int, nodes: int) -> list[CellSpec]:
    generator = random.Random(0)
    return [
        CellSpec(
            tuple(generator.choice(ACTIVATIONS) for _ in range(nodes)),
            tuple(generator.randrange(node) for node in range(1, nodes)),
        )
        for _ in range(count)
    ]


CELLS, SEEDS = random_cells(48, SearchSettings.nodes), (0, 1)


def best_cell(alone: Alone) -> CellSpec:
    return max(CELLS, key=lambda cell: sum(alone.validation(cell, seed) for seed in SEEDS))


def open_study() -> Alone:
    configure_devices(2)
    settings = SearchSettings(tasks=FLAGS.snli or "snli", run_dir="-", units=32, retrain_epochs=8)
    return Alone(settings, Records(Path(FLAGS.records)))
