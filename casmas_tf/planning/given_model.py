"""Plans the training of the model that `--cell` or `--model_spec` gives."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

from casmas_tf.backbone.choosing import names_backbone
from casmas_tf.backbone.files import find_t5
from casmas_tf.cells.choice import (
    LINEAR_TOKENS,
    is_pretrained,
    member_type,
    preset_of,
    tuned_export,
)
from casmas_tf.cells.member_types import ADDED, FINE_TUNED
from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import only_source
from casmas_tf.errors import UserError
from casmas_tf.files import absolute, read_record
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import load_data, require
from casmas_tf.planning.baselines import require_supported, with_resolved_baselines
from casmas_tf.planning.defaults import with_defaults
from casmas_tf.planning.embeddings import require_backbone, with_embeddings
from casmas_tf.planning.fine_tuning import with_recipe
from casmas_tf.planning.plan import TrainPlan
from casmas_tf.planning.teachers import Teachers, with_resolved_teacher
from casmas_tf.settings import TrainSettings
from casmas_tf.settings.model import AUTO, LEARNED
from casmas_tf.spaces.model_spec import ModelSpec
from casmas_tf.zoo.entries import Zoo

# The defaults for fine-tuning a model that members cannot share.
_OF_A_TRANSFORMER: dict[str, Any] = {"learning_rate": 5e-5, "retrain_epochs": 4}
_OF_T5: dict[str, Any] = {"learning_rate": 3e-4, "batch_size": 16, "retrain_epochs": 4}
_OF_A_LANGUAGE_MODEL: dict[str, Any] = {"learning_rate": 0.005, "batch_size": 16, "max_tokens": 200}


def plan_training(settings: TrainSettings, sources: Sequence[Source]) -> TrainPlan:
    source = only_source(sources)
    with_model = _with_model_spec if settings.model_spec else _with_resolved_cell
    settings = with_resolved_baselines(with_model(with_resolved_teacher(settings)))
    settings = dataclasses.replace(settings, tasks=[str(source)])
    data = load_data(source, settings)
    require_supported([data], [*filter(None, [settings.cell]), *settings.baselines])
    members, inputs = _read_spec(settings)["members"] if settings.model_spec else [], {}
    cells = [settings.cell, *settings.baselines, *(member["cell"] for member in members)]
    if any(member_type(cell).reads_backbone for cell in cells):
        settings = with_defaults(settings, {"embeddings": AUTO})
    settings, _ = with_embeddings(settings, [data], may_do_without=False)
    require_backbone(settings, [data], cells)
    if members:
        kind = require(data.kind, SearchesModels, "An ensemble as --model_spec")
        try:
            kind.check_members(members)
        except UserError as error:
            raise UserError(f"{settings.model_spec}: {error}") from None
        inputs["model_spec"] = hashlib.sha256(json.dumps(members).encode()).hexdigest()
    if member_type(settings.cell).is_fine_tuned:
        settings, members = with_recipe(settings, data)
    teachers = Teachers(settings, [data])
    return TrainPlan(
        settings=settings,
        inputs=teachers.inputs | inputs,
        data=data,
        members=members,
        teachers=teachers,
    )


def _read_spec(settings: TrainSettings) -> ModelSpec:
    """A model that is trained afresh has no later rows or classes."""
    spec = read_record(absolute(settings.model_spec), ModelSpec)
    if "members" in spec:
        spec["members"] = [one for one in spec["members"] if one["cell"] != ADDED.name]
    return spec


def _with_model_spec(settings: TrainSettings) -> TrainSettings:
    """Turns the spec of a single model into flags. An ensemble's spec stays in its file."""
    spec, changes = _read_spec(settings), dict[str, Any]()
    if "members" not in spec:
        chosen = spec["choices"].items()
        changes = {name: value for name, value in chosen if not settings.was_given(name)}
        if unknown := [name for name in changes if name not in settings.defining_values()]:
            raise UserError(f'{settings.model_spec}: "{unknown[0]}" is not a choice of this model.')
        return _with_resolved_cell(
            dataclasses.replace(settings, **changes, cell=spec["cell"], model_spec="")
        )
    if not any(member["weight"] > 0 for member in spec["members"]):
        raise UserError(f'{settings.model_spec}: no member has a "weight" above 0.')
    choices = {name: one for member in spec["members"] for name, one in member["choices"].items()}
    settings = dataclasses.replace(settings, model_spec=str(absolute(settings.model_spec)))
    named = choices.get("backbone", choices.get("embeddings"))
    if not named and any(member_type(one["cell"]).reads_backbone for one in spec["members"]):
        return settings
    return dataclasses.replace(settings, embeddings=str(named or LEARNED))


def _with_resolved_cell(settings: TrainSettings) -> TrainSettings:
    """Replaces a zoo name or a file with the cell that it holds, which cannot change later."""
    cell = str(Zoo(settings.zoo).cell(settings.cell))
    if is_pretrained(cell) and settings.embeddings == LEARNED:
        as_encoder = dataclasses.replace(settings, embeddings=preset_of(cell))
        if names_backbone(as_encoder):
            settings, cell = as_encoder, FINE_TUNED.name
    if not member_type(cell).is_network and not settings.baselines:
        return dataclasses.replace(
            settings, cell=cell, max_tokens=max(settings.max_tokens, LINEAR_TOKENS)
        )
    if not is_pretrained(cell):
        return dataclasses.replace(settings, cell=cell)
    if settings.baselines or settings.names_pretrained:
        raise UserError(
            f"{cell} has token vectors and a learning rate of its own. Leave out --embeddings and "
            "--baselines, and compare it with other runs."
        )
    usual = _OF_A_LANGUAGE_MODEL if tuned_export(cell) else _OF_A_TRANSFORMER
    usual = _OF_T5 if find_t5(preset_of(cell)) else usual
    return dataclasses.replace(with_defaults(settings, usual), cell=cell)
