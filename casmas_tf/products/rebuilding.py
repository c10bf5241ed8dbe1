"""From an export back to the model and the settings that made it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from casmas_tf.data.dataset import Description
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.model_lookup import run_of, stored_task
from casmas_tf.products.recipes import Recipe
from casmas_tf.running import task_building
from casmas_tf.settings import FitSettings
from casmas_tf.zoo.entries import FRONT_END, RECIPE, Entry

if TYPE_CHECKING:
    from casmas_tf.models.ensemble import Ensemble


def settings_of(model: ExportedModel) -> FitSettings:
    """Returns the settings of an export's run or zoo recipe, or else the defaults."""
    known: dict[str, Any] = {"units": model.card["units"] or FitSettings.units}
    if folder := run_of(model):
        known = folder.read_identity()["settings"]
    elif (model.path / RECIPE).exists():
        command = Entry(model.path).card["recipe"]["command"]
        flags = [f"--flagfile={model.path / RECIPE}", "--run_dir=unused"]
        known = Recipe.read(command, flags).settings.defining_values()
    names = [field.name for field in dataclasses.fields(FitSettings) if field.name in known]
    settings = FitSettings(**{name: known[name] for name in names})
    if not members_of(model.card):  # A continual run's cell may not be as wide as its --units.
        settings = dataclasses.replace(
            settings, units=model.card["units"], input_size=settings.input_width
        )
    return dataclasses.replace(settings, **kind_named(model.card["kind"]).model_flags(model))


def own_source(model: ExportedModel) -> Source | None:
    """Returns the data of the export's run, if both are still there."""
    stored = stored_task(model)
    try:
        return Source.parse(stored.source) if stored else None
    except UserError:
        return None


def untrained(model: ExportedModel, cell: str) -> "Ensemble":
    """Builds the export's model with the given cell, and no ensemble. Its weights are fresh."""
    spec = None if members_of(model.card) else model.card.get("spec")
    kind = kind_named(model.card["kind"])
    choices = spec["choices"] if spec else kind.model_choices(settings_of(model))
    return task_building.model_of_spec(_description(model), {"cell": cell, "choices": choices})


def as_exported(model: ExportedModel) -> "Ensemble":
    """Builds the export's model again. Its weights are fresh."""
    if members_of(model.card):
        return task_building.model_of_spec(_description(model), model.card["spec"])
    return untrained(model, model.card["cell"])


def export_anew(model: ExportedModel, path: Path) -> None:
    """Writes the export's weights in the graph that a run would export today."""
    from casmas_tf.export import saved_models

    servable = as_exported(model).servable()
    model.copy_weights_to(servable.weights)
    saved_models.save(servable, path, model.card, kind_named(model.card["kind"]).string_samples)


def _description(model: ExportedModel) -> Description:
    stored, front_end = stored_task(model), model.path / FRONT_END
    return kind_named(model.card["kind"]).whole_description_of(
        model, front_end if front_end.exists() else None, stored.description if stored else None
    )
