"""The steps that change a task without a search: `--add_to` and `--relabel`."""

import dataclasses
from collections.abc import Mapping

from casmas_tf.data.dataset import Dataset
from casmas_tf.data.learned import hash_rows
from casmas_tf.kinds.abilities import TakesAdditions
from casmas_tf.kinds.registry import require
from casmas_tf.models.parts import Grown
from casmas_tf.planning.learned_rows import learned_rows_of
from casmas_tf.running import outputs
from casmas_tf.running.continual.trained import TrainedTask, earlier_task, ensemble_step
from casmas_tf.runs.records import MemberRecord, Training
from casmas_tf.runs.stored_model import StoredModel, StoredTask


def learn_addition(data: Dataset, memory: StoredModel, keep_rows: int = 0) -> TrainedTask:
    name, kind = data.source.name, require(data.kind, TakesAdditions, "--add_to")
    before, rows = memory.tasks[name], hash_rows(data.learned_keys(), salt=data.fingerprint)
    stored = dataclasses.replace(
        before,
        source=str(data.source),
        kept_rows=outputs.kept_rows(data, keep_rows),
        joined_rows=before.kept_rows,
        learned=[*learned_rows_of(before), rows],
    )
    trained = _trained(stored, kind.grown(earlier_task(memory, name), memory.sums_of(name), data))
    trained.record["added"] = kind.scores_apart(data, [])
    return trained


def learn_names(name: str, names: Mapping[str, str], memory: StoredModel) -> TrainedTask:
    before = memory.tasks[name]
    kind = require(before.description["kind"], TakesAdditions, "--relabel")
    grown = kind.relabelled(earlier_task(memory, name), memory.sums_of(name), names)
    kept = before.kept_rows and kind.relabelled_rows(
        before.kept_rows, grown.model.description, names
    )
    stored = dataclasses.replace(before, kept_rows=kept, learned=learned_rows_of(before))
    trained = _trained(stored, grown)
    trained.record["relabelled"] = dict(names)
    return trained


def _trained(stored: StoredTask, grown: Grown) -> TrainedTask:
    name, description, members, weights = grown.model
    stored = dataclasses.replace(stored, description=description, members=members)
    records: list[MemberRecord] = [{**one, "alone": None, "without": None} for one in members]
    training: Training = {"best_epoch": 0, "skipped_steps": 0, "history": [], "members": records}
    named = {f"tasks/{name}/{variable}": values for variable, values in weights.items()}
    return TrainedTask(stored, named, ensemble_step(stored, "exact", training), grown.sums)
