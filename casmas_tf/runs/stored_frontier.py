"""`frontier/TASK.npz`: what it takes to build the other models on a search's frontier.

The file is a `StoredModel` whose tasks are those models, under their numbers. It leaves out the
arrays that the exported model has too, so it is read together with `checkpoints/model.npz`.
"""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel, StoredTask


def store_frontier(
    folder: RunFolder, task: str, models: Iterable[tuple[int, StoredTask, Mapping[str, np.ndarray]]]
) -> None:
    """Stores some models, each given as its number, its record and its weights."""
    exported = both = StoredModel.load(folder.stored_model_of(task))
    for number, stored, weights in models:
        both = both.with_ensemble(_name(task, number), stored, weights)
    arrays = {name: values for name, values in both.weights.items() if name not in exported.weights}
    if others := {name: stored for name, stored in both.tasks.items() if name != task}:
        StoredModel(arrays, others).save(folder.frontier(task))


def load_from_frontier(folder: RunFolder, task: str, number: int) -> StoredModel:
    """Returns one of the models, as the only task of a `StoredModel`."""
    exported, others = map(StoredModel.load, (folder.stored_model_of(task), folder.frontier(task)))
    weights, stored = {**exported.weights, **others.weights}, others.tasks[_name(task, number)]
    return dataclasses.replace(exported, weights=weights, tasks={task: stored})


def _name(task: str, number: int) -> str:
    return f"{task}/{number}"
