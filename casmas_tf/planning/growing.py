"""Checks what is asked of a stored task: more rows, or other names for its classes."""

import collections
import functools
from collections.abc import Mapping
from typing import Any

from casmas_tf.cells.choice import is_network
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import Remembered, TakesAdditions
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.learned_rows import learned_rows_of, unchanged_data
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import ContinualSettings


def flags_kept_by(stored: StoredTask, settings: ContinualSettings) -> dict[str, Any]:
    """A task that is learned again keeps settings such as its metric, unless a flag gives one."""
    before = kind_named(stored.description["kind"]).flags_to_update(stored.description)
    return {name: value for name, value in before.items() if not getattr(settings, name)}


def load_addition(source: Source, settings: ContinualSettings, memory: StoredModel) -> Dataset:
    stored = memory.tasks[source.name]
    kind, reload = _growing_kind(stored, "--add_to"), functools.partial(unchanged_data, stored)
    before = kind_named(stored.description["kind"]).flags_to_update(stored.description)
    if [*settings.class_weights] != [*before["class_weights"]]:
        raise UserError(
            f"--add_to keeps the class weights that {source.name} was learned with. Leave out "
            f"--class_weights, or learn it again from all its rows with --update={source.name}."
        )
    has_sums = memory.has_sums(source.name)
    known = Remembered(has_sums, learned_rows_of(stored), stored.kept_rows, reload)
    return kind.load_addition(source, settings, stored.description, known)


def checked_names(stored: StoredTask, names: Mapping[str, str]) -> dict[str, str]:
    return _growing_kind(stored, "--relabel").checked_names(stored.description, names)


def relabellings(
    settings: ContinualSettings, tasks: Mapping[str, StoredTask]
) -> dict[str, dict[str, str]]:
    """Reads `--relabel`. Returns for each task the new name of each class that changes."""
    found = collections.defaultdict[str, dict[str, str]](dict)
    for entry in settings.relabel:
        task, _, change = entry.partition("/")
        if task not in tasks and len(tasks) == 1:
            task, change = next(iter(tasks)), entry
        if task not in tasks or "=" not in change:
            raise UserError(
                f"--relabel takes TASK/OLD=NEW, but has {entry!r}. The tasks are "
                f"{', '.join(tasks)}."
            )
        if task in (*settings.add_to, *settings.update):
            raise UserError(f"--relabel: change the classes of {task} in a run of its own.")
        old, new = _parted(change, tasks[task].description)
        if found[task].setdefault(old, new) != new:
            raise UserError(f"--relabel gives the class {old!r} two names.")
    return {task: checked_names(tasks[task], names) for task, names in found.items()}


def _parted(change: str, description: Mapping[str, Any]) -> tuple[str, str]:
    """A class may have = in its name.

    >>> _parted("<=50K=low", {"classes": ["<=50K", ">50K"]})
    ('<=50K', 'low')
    """
    named = [name for name in description.get("classes", ()) if change.startswith(f"{name}=")]
    old = max(named, key=len, default=change.partition("=")[0])
    return old, change[len(old) + 1 :]


def _growing_kind(stored: StoredTask, flag: str) -> TakesAdditions:
    name = stored.description["task"]
    if all(map(is_network, stored.members)):
        raise UserError(
            f"{flag}: {name} was not learned under --space=model. Learn it again from all its rows "
            f"with --update={name}."
        )
    return require(stored.description["kind"], TakesAdditions, flag)
