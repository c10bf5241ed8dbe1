"""Finds the exported model that `--model` means."""

import dataclasses
from pathlib import Path
from typing import Any

from casmas_tf.errors import UserError
from casmas_tf.export.cards import newest_version, read_card
from casmas_tf.features.extras import import_extra
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ModelChoice

_OP_PACKAGES = {"tensorflow_text"}


@dataclasses.dataclass(frozen=True)
class ExportedModel:
    path: Path
    card: dict[str, Any]

    def load(self) -> Any:
        from casmas_tf.export.saved_models import load

        for package in _OP_PACKAGES.intersection(self.card.get("requires", ())):
            import_extra(package, "pretrained")
        return load(self.path)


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
