"""Three small corpora, and language models trained on them as a search's trials are."""

import dataclasses
import functools
import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

from records import Record

from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.language import space
from casmas_tf.kinds.registry import load_data
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.members import fresh, train_member
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.search.racing import curve_of
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import MemberSpec

NAMES = PTB, REVIEWS, CAPTIONS = "ptb", "reviews", "multi30k"
_WORDS = {"train": 180_000, "valid": 34_000, "test": 34_000}


def _lines(data: Path, name: str) -> dict[str, list[str]]:
    if name == PTB:
        return {s: (data / f"ptb/ptb.{s}.txt").read_text().splitlines() for s in _WORDS}
    if name == CAPTIONS:
        lines = (data / "multi30k/train.en").read_text().lower().splitlines()
    else:
        files = [path.read_bytes().splitlines() for path in sorted(data.glob("reviews/*/train*"))]
        lines = [json.loads(row)["text"] for rows in zip(*files, strict=False) for row in rows]
    return {"train": lines[::2], "valid": lines[1::4], "test": lines[3::4]}


def write_corpus(data: Path, name: str, home: Path) -> Path:
    """Writes the start of each split. That is a fifth of the Penn Treebank's training text."""
    (folder := home / name).mkdir(parents=True, exist_ok=True)
    for split, lines in _lines(data, name).items():
        kept, words = list[str](), 0
        for line in lines:
            kept += [" ".join(line.split())] if words < _WORDS[split] else []
            words += len(line.split())
        (folder / f"{split}.txt").write_text("\n".join(kept) + "\n")
    return folder


class Corpus:
    def __init__(self, data: Path, name: str) -> None:
        self._data, self.name = data, name

    @functools.cached_property
    def _prepared(self) -> tuple[Task, SearchSettings, dict[str, Any]]:
        folder = write_corpus(self._data, self.name, Path(tempfile.mkdtemp()))
        settings = SearchSettings(tasks=[str(folder)], run_dir="-", kind="language")
        data: Any = load_data(single_source(settings.tasks), settings)
        fixed = dict(space.language_space([data], settings).fixed)
        return searchable_task(data, settings, fixed), settings, fixed

    def train(self, cell: str, seed: int, **choices: Any) -> Record:
        """Returns each epoch's validation perplexity, and the best epoch's test perplexity."""
        task, settings, fixed = self._prepared
        member: MemberSpec = {"cell": cell, "choices": {**fixed, **choices}, "weight": 1.0}
        settings, began = dataclasses.replace(settings, seed=seed), time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            stages = Stages(Path(folder), Path(folder), shows_progress=False)
            trained = train_member(own := fresh(task, member, settings), settings, stages)
        curve = [math.exp(loss) for loss in curve_of(trained.training["history"])]
        record = {"validation": curve, "seconds": time.perf_counter() - began}
        return record | {"test": own.evaluate("test").scores["perplexity"]}
