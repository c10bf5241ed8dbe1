"""Makes the files of a zoo entry from a finished run."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casmas_tf.cells.choice import is_pretrained, resolve_cell, shape_of
from casmas_tf.errors import UserError
from casmas_tf.files import read_json, write_json, write_text
from casmas_tf.pipeline import task_building
from casmas_tf.pipeline.model_lookup import chosen_task
from casmas_tf.pipeline.recipes import COMMANDS, Recipe
from casmas_tf.reports import wording
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import ModelChoice, ZooSettings
from casmas_tf.zoo.entries import FRONT_END, RECIPE

_KINDS = {"pairs": "classifier", "captions": "captioner"}
_SCORES = (
    *("metric", "test", "test_interval", "majority", "positive", "examples", "origins"),
    *("selected_on_test", "comparison"),
)
_FRONT_END = {"pairs": ("words",), "captions": ("feature_mean", "feature_scale")}


@dataclasses.dataclass(frozen=True)
class TrainedTask:
    """One task of a finished run. Opening it finds every mistake, without TensorFlow."""

    name: str
    result: Mapping[str, Any]
    recipe: Recipe
    fingerprints: Mapping[str, str]
    memory: StoredModel

    @classmethod
    def open(cls, settings: ZooSettings) -> "TrainedTask":
        folder = RunFolder(settings.model)
        if not folder.result.is_file() or not folder.identity.is_file():
            raise UserError(f"--model: there is no finished casmas run in {settings.model!r}.")
        result = read_json(folder.result)
        if result["command"] not in COMMANDS:
            raise UserError(f"--model: {settings.model} tuned settings, and keeps no model.")
        name = chosen_task(ModelChoice(model=settings.model, task=settings.task), result["tasks"])
        if is_pretrained(result["tasks"][name]["cell"]):
            raise UserError(
                f"--model: {settings.model} fine-tuned a pretrained model, and has no cell for a "
                "zoo. 'casmas publish' serves it as it is."
            )
        recipe = Recipe.read(result["command"], [f"--flagfile={folder.flags}"])
        fingerprints = read_json(folder.identity)["data"]
        memory = StoredModel.load(folder.stored_model_of(name))
        return cls(name, result, recipe.under_data(settings.data), fingerprints, memory)

    def write(self, folder: Path, *, whole: bool) -> dict[str, Any]:
        """Writes the whole model, or its cell with the front end. Returns the card's facts."""
        from casmas_tf.export import saved_models
        from casmas_tf.pipeline import outputs
        from casmas_tf.zoo import pinning

        stored = self.memory.tasks[self.name]
        cell, description = resolve_cell(stored.cell), stored.description
        task = task_building.build_task(
            description, None, shape_of(cell), self.recipe.settings, stored.units
        )
        self.memory.restore(task.variables)
        save = outputs.save_model if whole else outputs.save_cell_with_front_end
        servable = save(task, cell, folder)
        write_text(folder / RECIPE, self.recipe.text())
        if "encoder" not in description:
            front_end = {key: description[key] for key in _FRONT_END[description["kind"]]}
            (kernel,) = task.front_end().weights
            place = [weight is kernel for weight in servable.weights].index(True)
            write_json(folder / FRONT_END, {"weight": place, **front_end}, indent=None)
        loaded, record = saved_models.load(folder), self.result["tasks"][self.name]
        return {
            "kind": _KINDS[description["kind"]] if whole else "cell",
            "cell": stored.cell,
            "task": self.name,
            "synthetic": description["synthetic"],
            **({"classes": description.get("classes", [])} if whole else {}),
            **_features(description),
            "made_by": wording.origin_text(self.result, self.name),
            "recipe": {"command": self.recipe.command, "data": dict(self.fingerprints)},
            "scores": _scores(record, description),
            "units": stored.units,
            "input_size": task.encoder.input_size,
            "weights": servable.weight_count,
            "requires": description.get("requires", []),
            "signatures": pinning.describe_signatures(loaded),
            "pinned": pinning.pin(loaded),
        }


def _scores(record: Mapping[str, Any], description: Mapping[str, Any]) -> dict[str, Any]:
    scores = {key: record[key] for key in _SCORES if key in record}
    if description["kind"] == "captions":  # The constant caption is a row of the data.
        scores["majority"] = {**record["majority"], "label": None}
    return scores


def _features(description: Mapping[str, Any]) -> dict[str, str]:
    if "feature_width" not in description:
        return {}
    origin = "that casmas did not extract, so it cannot make them for a new video"
    if recipe := description["extraction"]:
        origin = f"from {', '.join(recipe['backbones'])}, {recipe['frames_per_second']:g} a second"
    return {"features": f"Vectors of {description['feature_width']:,} {origin}"}
