"""From an export back to the model and the settings that made it."""

import dataclasses
from typing import TYPE_CHECKING, Any

from casmas_tf.cells.choice import is_pretrained, resolve_cell, shape_of
from casmas_tf.errors import UserError
from casmas_tf.files import read_json
from casmas_tf.pipeline import task_building
from casmas_tf.pipeline.model_lookup import ExportedModel
from casmas_tf.pipeline.recipes import Recipe
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import RunSettings
from casmas_tf.settings.tasks import LEARNED
from casmas_tf.zoo.entries import FRONT_END, RECIPE, Entry

if TYPE_CHECKING:
    from casmas_tf.training.task import Task


def run_of(model: ExportedModel) -> RunFolder | None:
    folder = RunFolder(model.path / "../../..")
    own = model.path.parent.parent == folder.exports and folder.result.exists()
    return folder if own else None


def stored_task(model: ExportedModel) -> StoredTask | None:
    """What its run has kept of the task."""
    folder, name = run_of(model), model.card["task"]
    if folder is None or not folder.stored_model_of(name).exists():
        return None
    return StoredModel.load(folder.stored_model_of(name)).tasks.get(name)


def settings_of(model: ExportedModel) -> RunSettings:
    """Those of its run or its zoo recipe. An export that stands alone has the defaults."""
    card, known = model.card, {"units": model.card["units"]}
    if folder := run_of(model):
        known = read_json(folder.identity)["settings"]
    elif (model.path / RECIPE).exists():
        command = Entry(model.path).card["recipe"]["command"]
        flags = [f"--flagfile={model.path / RECIPE}", "--run_dir=unused"]
        known = Recipe.read(command, flags).settings.defining_values()
    names = [field.name for field in dataclasses.fields(RunSettings) if field.name in known]
    settings = RunSettings(tasks=card["task"], run_dir="unused", **{n: known[n] for n in names})
    # A continual run's cell may be wider or narrower than its --units.
    return dataclasses.replace(
        settings,
        units=card["units"],
        input_size=settings.input_width,
        embeddings=card.get("encoder", {}).get("name", LEARNED),
    )


def untrained(model: ExportedModel, cell: str) -> "Task":
    """The export's task, with this cell and fresh weights."""
    description = {**model.card, **_words(model), **_feature_mean(model)}
    return task_building.build_task(
        description, None, shape_of(resolve_cell(cell)), settings_of(model)
    )


def rebuilt(model: ExportedModel) -> Any:
    """The task, whose `model` has the export's weights and needs no architecture."""
    from casmas_tf.pipeline.outputs import architecture_of

    loaded, cell = model.loaded, model.card["cell"]
    task: Any = untrained(model, cell)
    task.model = task.model.extract(architecture_of(resolve_cell(cell)))
    if [one.shape for one in task.model.weights] != [one.shape for one in loaded.weights]:
        raise _needs_its_run(model)
    for ours, theirs in zip(task.model.weights, loaded.weights, strict=True):
        ours.assign(theirs)
    return task


def _words(model: ExportedModel) -> dict[str, list[str]]:
    import tensorflow as tf

    from casmas_tf.kinds.captions.model.network import MARKS

    loaded = model.loaded
    if model.card["kind"] == "captions":
        return {"words": [w.decode().strip() for w in loaded.spellings.numpy()[len(MARKS) :]]}
    if "encoder" in model.card or is_pretrained(model.card["cell"]):
        return {}
    words, ids = tf.raw_ops.LookupTableExportV2(
        table_handle=loaded.vocabulary.resource_handle, Tkeys=tf.string, Tvalues=tf.int32
    )
    return {"words": [word.decode() for word in words.numpy()[ids.numpy().argsort()][1:]]}


def _feature_mean(model: ExportedModel) -> dict[str, list[float]]:
    if model.card["kind"] != "captions":
        return {}
    if (model.path / FRONT_END).exists():
        return {"feature_mean": read_json(model.path / FRONT_END)["feature_mean"]}
    if stored := stored_task(model):
        return {"feature_mean": stored.description["feature_mean"]}
    raise _needs_its_run(model)


def _needs_its_run(model: ExportedModel) -> UserError:
    return UserError(
        f"{model.path} does not say all that it takes to build this model again. Give --model its "
        "run folder, with checkpoints/model.npz, or its zoo entry."
    )
