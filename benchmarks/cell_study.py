"""The tasks, the sizes and the random cells that the studies of the cell search have in common."""

import random
import tempfile
from pathlib import Path
from typing import Any

from absl import flags
from alone import Alone
from records import Records

from casmas_tf.cells.spec import ACTIVATIONS, CellSpec
from casmas_tf.kinds.language.scoring import PERPLEXITY
from casmas_tf.kinds.text.scoring import METRICS
from casmas_tf.settings import SearchSettings
from casmas_tf.training.devices import configure_devices

SNLI: dict[str, Any] = {"units": 32, "retrain_epochs": 8}
PTB: dict[str, Any] = {"units": 64, "retrain_epochs": 6, "vocabulary_size": 1000}
PTB |= {"batch_size": 32, "max_tokens": 24, "learning_rate": 0.012}
_PTB_LINES = {"train": 4200, "valid": 800, "test": 800}

FLAGS = flags.FLAGS
flags.DEFINE_string("snli", "", "The task's folder. Only what is not yet recorded needs it.")
flags.DEFINE_string("ptb", "", "The Penn Treebank's folder. With it, the study is of that text.")
flags.DEFINE_string(
    "records", "", "The measurements so far. Name a new file to make all of them again."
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


SEEDS = (0, 1)


def ground_truth_cells() -> list[CellSpec]:
    return random_cells(32 if FLAGS.ptb else 48, SearchSettings.nodes)


def best_cell(alone: Alone) -> CellSpec:
    def score(cell: CellSpec) -> float:
        return alone.metric.oriented(sum(alone.validation(cell, seed) for seed in SEEDS))

    return max(ground_truth_cells(), key=score)


def first_lines_of(ptb: Path, lines: dict[str, int]) -> Path:
    """Copies the start of each split into a temporary folder. Without the data it stays empty."""
    folder = Path(tempfile.mkdtemp(), "ptb")
    folder.mkdir()
    for split, count in lines.items() if ptb.is_dir() else ():
        own = (ptb / f"ptb.{split}.txt").read_text().splitlines(keepends=True)
        (folder / f"{split}.txt").write_text("".join(own[:count]))
    return folder


def open_records(name: str) -> Records:
    return Records(Path(FLAGS.records or Path(__file__).parent / f"records/{name}.jsonl"))


def open_ptb() -> Alone:
    configure_devices(1)
    part = first_lines_of(Path(FLAGS.ptb or "ptb"), _PTB_LINES)
    settings = SearchSettings(tasks=[str(part)], run_dir="-", **PTB)
    return Alone(settings, open_records("ptb"), PERPLEXITY)


def open_study() -> Alone:
    if FLAGS.ptb:
        return open_ptb()
    configure_devices(2)
    settings = SearchSettings(tasks=FLAGS.snli or "snli", run_dir="-", **SNLI)
    return Alone(settings, open_records("snli"), METRICS["accuracy"])
