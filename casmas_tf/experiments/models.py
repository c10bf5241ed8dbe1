"""Finds the exported model that `--model` means, and runs it."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tqdm

from casmas_tf.data.columns import Columns
from casmas_tf.errors import UserError
from casmas_tf.export.cards import newest_version, read_card
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ModelChoice


@dataclasses.dataclass(frozen=True)
class ExportedModel:
    path: Path
    card: dict[str, Any]

    @property
    def columns(self) -> Columns:
        return Columns(**self.card["columns"])

    def classify(self, first: Sequence[str], second: Sequence[str]) -> Iterator[dict[str, Any]]:
        from casmas_tf.export.saved_models import load
        from casmas_tf.tasks.pairs.serving import classify_rows

        answers = classify_rows(load(self.path), first, second)
        yield from tqdm.tqdm(
            answers, "predict", total=len(first), unit=" pairs", delay=5, mininterval=2
        )


def find_model(choice: ModelChoice, data_name: str = "") -> ExportedModel:
    """The model of --task, or the only one, or else that of the task called `data_name`."""
    folder = RunFolder(choice.model)
    if not folder.path.exists():
        raise UserError(f"--model: there is no folder {choice.model!r}.")
    if folder.identity.exists() and not folder.result.exists():
        raise UserError(
            f"--model: the run in {choice.model} has not finished. Its command, given again, "
            "resumes it."
        )
    places = [folder.path, *sorted(folder.exports.glob("*"))]
    found = [ExportedModel(path, read_card(path)) for path in map(newest_version, places) if path]
    models = {model.card["task"]: model for model in found if model.card["kind"] != "cell"}
    if not models:
        held = "a cell by itself, which cannot classify" if found else "no model made by casmas"
        raise UserError(
            f"--model: {choice.model} holds {held}. Give a run folder, or its export/TASK folder."
        )
    if choice.task in models:
        return models[choice.task]
    if not choice.task and data_name in models:
        return models[data_name]
    if not choice.task and len(models) > 1:
        raise UserError(
            f"{choice.model} has several tasks ({', '.join(models)}). Pick one with --task=NAME."
        )
    if choice.task:
        raise UserError(
            f"--task must be one of the tasks of {choice.model} ({', '.join(models)}), "
            f"but is {choice.task!r}."
        )
    return next(iter(models.values()))
