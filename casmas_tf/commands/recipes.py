"""Runs a stored recipe, for `casmas zoo build` and `casmas reproduce`."""

from collections.abc import Callable
from typing import Any

from casmas_tf.commands.continual import run_continual
from casmas_tf.commands.search import run_search
from casmas_tf.commands.train import run_train
from casmas_tf.pipeline.recipes import Recipe

_RUN: dict[str, Callable[[Any], object]] = {
    "search": run_search,
    "continual": run_continual,
    "train": run_train,
}


def run_recipe(recipe: Recipe) -> None:
    _RUN[recipe.command](recipe.settings)
