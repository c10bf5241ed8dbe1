"""Decides whether a search is of whole models or of the cell, and what follows from that."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from casmas_tf.cells.member_types import FROZEN_HEAD
from casmas_tf.data.dataset import Dataset
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.defaults import with_defaults
from casmas_tf.planning.embeddings import has_backbone
from casmas_tf.settings import ContinualSettings, ModelSearchSettings, SearchSettings
from casmas_tf.settings.search import DEFAULT_MINUTES, METHOD_FLAGS, PINNABLE, RIVALS

_IMPLY_CELL = (
    *("search_rounds", "weight_steps", "controller_steps"),
    *("transfer_table", "beam_size", "length_penalty"),
    *(name for names in METHOD_FLAGS.values() for name in names),
)

_Searching = TypeVar("_Searching", bound=ModelSearchSettings)

_log = logging.getLogger(__name__)


def implied_space(settings: ModelSearchSettings) -> str:
    """Returns `--space`. If that was left out, a flag that works only with cells means cell."""
    means_cell = any(map(settings.was_given, _IMPLY_CELL)) or _needing_cells(settings)
    return "cell" if means_cell and not settings.was_given("space") else settings.space


def pinned_flags(settings: ModelSearchSettings) -> tuple[str, ...]:
    """Returns the flags whose values every network of a model search must use."""
    # A stored flagfile gives every flag, so there only `pinned` or a changed value can count.
    is_listed = settings.was_given("pinned")
    named = settings.pinned if is_listed else [*filter(settings.was_given, PINNABLE)]
    return tuple(name for name in PINNABLE if name in named or not settings.has_default(name))


def require_space(settings: ModelSearchSettings, space: str) -> None:
    """Refuses the flags that ask for the other search."""
    if space == "model" and (flags := _needing_cells(settings)):
        raise UserError(f"{flags[0]} needs --space=cell.")
    if not isinstance(settings, ContinualSettings):
        return
    if space == "cell" and settings.method in RIVALS:
        raise UserError(f"--method={settings.method} needs --space=model.")
    if (settings.add_to or settings.relabel) and (space, settings.method) != ("model", "exact"):
        flag = "add_to" if settings.add_to else "relabel"
        raise UserError(
            f"--{flag} needs --space=model and --method=exact. To learn the task again from all "
            "its rows, use --update."
        )


def with_space(settings: _Searching, datasets: Sequence[Dataset]) -> _Searching:
    """Fills in `--space`, and the budget, the baselines and the pinned flags that go with it.

    Only the cell is searched if a kind has no other search, or if one search is for two kinds.
    """
    kinds = {kind_named(data.kind) for data in datasets}
    is_search, space = isinstance(settings, SearchSettings), implied_space(settings)
    has_models = all(isinstance(kind, SearchesModels) for kind in kinds)
    values: dict[str, Any] = {}
    if space == "model" and ((is_search and len(kinds) > 1) or not has_models):
        _log.info("For these tasks only the cell is searched, as under --space=cell.")
        space, values["pinned"] = "cell", ()
    require_space(settings, space)
    if len(kinds) == 1:
        settings = with_defaults(settings, kinds.pop().search_defaults.get(space, {}))
    if space == "model":
        _require_possible_size(settings, datasets)
        values["pinned"] = pinned_flags(settings)
        if is_search:  # Without a budget, each step of a continual run suits one to its task.
            if not settings.minutes and not settings.trials:
                values["minutes"] = _usual_minutes(settings, datasets)
            rival = FROZEN_HEAD.name if has_backbone(settings, datasets) else "lstm"
            searchers = (require(data.kind, SearchesModels, "--space=model") for data in datasets)
            linear = ["linear"] if all(kind.has_linear_path for kind in searchers) else []
            settings = with_defaults(settings, {"baselines": (*linear, rival)})
    if "space" in settings.flag_names():
        values["space"] = space
    return dataclasses.replace(settings, **values)


def _needing_cells(settings: ModelSearchSettings) -> list[str]:
    """Returns the flags that cannot work in a search of whole models."""
    if not isinstance(settings, ContinualSettings):
        return ["--transfer_table"] if getattr(settings, "transfer_table", False) else []
    flags = {
        f"--method={settings.method}": settings.method not in ("exact", *RIVALS),
        "--cells": bool(settings.cells),
        "--rescore_cell=latest": settings.rescore_cell == "latest",
    }
    return [flag for flag, is_given in flags.items() if is_given]


def _usual_minutes(settings: ModelSearchSettings, datasets: Sequence[Dataset]) -> float:
    if not datasets:
        return DEFAULT_MINUTES
    kind = require(datasets[0].kind, SearchesModels, "--space=model")
    return kind.usual_minutes(has_backbone(settings, datasets))


def _require_possible_size(settings: ModelSearchSettings, datasets: Sequence[Dataset]) -> None:
    sizes = (
        require(data.kind, SearchesModels, "--space=model").least_weights(data) for data in datasets
    )
    if 0 < settings.max_weights < (least := max(sizes, default=0)):
        raise UserError(
            f"--max_weights={settings.max_weights} cannot be met. The least that is possible is "
            f"{least}, with a tiny linear model."
        )
