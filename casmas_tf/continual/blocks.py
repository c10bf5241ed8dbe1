"""Finds the weights that tasks share, although their widths, cells, words and classes differ."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from casmas_tf.cells.architecture import edge_indices
from casmas_tf.cells.axes import Role
from casmas_tf.models.ensemble import Ensemble

Index = tuple[np.ndarray, ...]


def inherit(task: Ensemble, old: Ensemble) -> None:
    """Copies the weights that an earlier task reads into `task`. Its other weights stay.

    A task-specific variable is copied from the earlier task's variable of the same name, matching
    words, classes and units.
    """
    for name, variable in task.variables.items():
        old_name = name.replace(f"tasks/{task.name}/", f"tasks/{old.name}/", 1)
        if old_name in old.variables:
            values, (here, there) = variable.numpy(), _overlap(task, name, old, old_name)
            values[here] = old.variables[old_name].numpy()[there]
            variable.assign(values)


def entries_read(task: Ensemble, readers: Iterable[Ensemble]) -> dict[str, np.ndarray]:
    """For each of the task's shared variables, which entries any of the `readers` reads."""
    masks = {name: np.zeros(value.shape, bool) for name, value in task.shared.variables.items()}
    for reader in readers:
        for name, mask in masks.items():
            if name in reader.variables:
                mask[_overlap(task, name, reader, name)[0]] = True
    return masks


def weights_added(task: Ensemble, earlier: Iterable[Ensemble]) -> int:
    """Counts the task's own weights, and the shared weights that no earlier task reads."""
    read, read_before = entries_read(task, [task]), entries_read(task, earlier)
    shared = sum(int(np.sum(read[name] & ~read_before[name])) for name in read)
    return shared + sum(value.shape.num_elements() for value in task.own_variables.values())


def shapes_read(tasks: Iterable[Ensemble]) -> dict[str, tuple[int, ...]]:
    """Returns the shape of the leading part of each shared weight that any of the tasks reads."""
    variables = (entry for one in tasks for entry in one.shared.variables.items())
    shapes = ((name, tuple(variable.shape)) for name, variable in variables)
    return dict(sorted(shapes, key=lambda entry: entry[1]))  # The largest comes last, and stays.


def cut_to_units(task: Ensemble, units: np.ndarray) -> dict[str, np.ndarray]:
    """The weights of a narrower model that has only these units, in this order."""
    width, weights = task.shared.units, {}
    for name, variable in task.variables.items():
        values = variable.numpy()
        for axis, role in enumerate(task.axes[name]):
            if role in (Role.READS, Role.WRITES):
                runs = np.arange(0, values.shape[axis], width)
                values = values.take((runs[:, None] + units).ravel(), axis)
        weights[name] = values
    return weights


def _overlap(task: Ensemble, name: str, old: Ensemble, old_name: str) -> tuple[Index, Index]:
    """Returns indices of the entries that both tasks have, in `task`'s variable and in `old`'s."""
    assert old.shared.active
    edges = set(edge_indices(old.shared.active.architecture).numpy().tolist())
    here, there = [], []
    for role, labels, old_labels in zip(
        task.axes[name], _labels(task, name), _labels(old, old_name), strict=True
    ):
        places = {
            label: place
            for place, label in enumerate(old_labels)
            if role is not Role.EDGES or place in edges
        }
        here.append([place for place, label in enumerate(labels) if label in places])
        there.append([places[label] for label in labels if label in places])
    return np.ix_(*here), np.ix_(*there)


def _labels(task: Ensemble, name: str) -> list[Sequence[Hashable]]:
    """What each position along each axis stands for."""
    labels: list[Sequence[Hashable]] = []
    for role, length in zip(task.axes[name], task.variables[name].shape, strict=True):
        if role in (Role.READS, Role.WRITES):
            labels.append([divmod(place, task.shared.units) for place in range(length)])
        else:
            labels.append(range(length) if isinstance(role, Role) else role)
    return labels
