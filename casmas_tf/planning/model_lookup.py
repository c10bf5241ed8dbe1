"""Finds the exported model that `--model` means, and the run that made it."""

from collections.abc import Iterable
from pathlib import Path

from casmas_tf.errors import UserError
from casmas_tf.export.cards import Card
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.versions import newest_version
from casmas_tf.files import EXPORT_CARD, read_record
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.migrations import upgraded_description
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import ModelChoice
from casmas_tf.zoo.entries import Zoo


def read_card(export: Path) -> Card:
    return upgraded_description(read_record(export / EXPORT_CARD, Card))


def exports_in(choice: ModelChoice) -> list[ExportedModel]:
    """Returns all exports of a run, or the single export of an export folder or a zoo entry."""
    folder, zoo = RunFolder(choice.model), Zoo(choice.zoo)
    if not folder.identity.exists() and (entry := zoo.find(choice.model)):
        entry.require_weights()
        folder = RunFolder(entry.path)
    if not folder.path.exists():
        raise UserError(
            f"--model: there is no folder {choice.model!r}, and no such zoo entry."
            + zoo.suggestion(choice.model)
        )
    if folder.identity.exists() and not folder.result.exists():
        raise UserError(
            f"--model: the run in {choice.model} has not finished. Its command, given again, "
            "resumes it."
        )
    places = (
        newest_version(path, EXPORT_CARD) for path in [folder.path, *folder.exports.glob("*")]
    )
    if found := [ExportedModel(path, read_card(path)) for path in sorted(filter(None, places))]:
        return found
    raise UserError(
        f"--model: {choice.model} holds no model made by casmas. Give a run folder, its "
        "export/TASK folder or a zoo name."
    )


def find_model(choice: ModelChoice, data_name: str = "") -> ExportedModel:
    """Returns the whole model of the task that `chosen_task` picks."""
    found = exports_in(choice)
    if all(model.is_joint for model in found):
        raise UserError(
            f"--model: {choice.model} holds the model of all tasks, which is for serving. Give "
            "its run folder and --task=NAME instead."
        )
    models = {m.card["task"]: m for m in found if not m.is_cell and not m.is_joint}
    if not models:
        raise UserError(
            f"--model: {choice.model} holds a cell by itself, which cannot answer anything. "
            "Give a run folder, its export/TASK folder, or a zoo entry of a whole model."
        )
    return models[chosen_task(choice, models, data_name)]


def holds_only_cells(choice: ModelChoice) -> bool:
    return all(model.is_cell for model in exports_in(choice))


def find_cell(choice: ModelChoice) -> ExportedModel:
    """Returns the trained cell of the task that `chosen_task` picks."""
    cells = {model.card["task"]: model for model in exports_in(choice) if model.is_cell}
    if not cells:
        raise UserError(
            f"--model: {choice.model} holds no trained cell by itself. Give the run folder of a "
            "classifier or a captioner that has a cell, or a cell's zoo entry."
        )
    return cells[chosen_task(choice, cells)]


def chosen_task(choice: ModelChoice, tasks: Iterable[str], data_name: str = "") -> str:
    """Returns `--task`, or else the task called `data_name`, or else the only task."""
    names = list(dict.fromkeys(tasks))
    if choice.task and choice.task not in names:
        raise UserError(
            f"--task must be one of the tasks of {choice.model} ({', '.join(names)}), "
            f"but is {choice.task!r}."
        )
    if (wanted := choice.task or data_name) in names:
        return wanted
    if len(names) > 1:
        raise UserError(
            f"{choice.model} has several tasks ({', '.join(names)}). Pick one with --task=NAME."
        )
    return names[0]


def run_of(model: ExportedModel) -> RunFolder | None:
    """Returns the finished run whose `export` folder holds the model, if there is one."""
    folder = RunFolder(model.path / "../../..")
    own = model.path.parent.parent == folder.exports and folder.result.exists()
    return folder if own else None


def stored_task(model: ExportedModel) -> StoredTask | None:
    """Returns what the export's run has stored about the task, if the run is there."""
    folder, name = run_of(model), model.card["task"]
    if folder is None or not folder.stored_model_of(name).exists():
        return None
    return StoredModel.load(folder.stored_model_of(name)).tasks.get(name)
