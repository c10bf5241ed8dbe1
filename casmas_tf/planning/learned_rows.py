"""Finds the rows that a stored task has learned."""

import contextlib
import dataclasses
from collections.abc import Sequence

from casmas_tf.data.dataset import Dataset
from casmas_tf.data.learned import UNKNOWN_ROWS, RowHashes, hash_rows
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.registry import reload_data
from casmas_tf.planning.model_lookup import stored_task
from casmas_tf.runs.stored_model import StoredTask


def learned_rows_of(stored: StoredTask) -> Sequence[RowHashes]:
    """An earlier release stored no hashes, so they are made from its data if that is unchanged."""
    if stored.learned:
        return stored.learned
    data = unchanged_data(stored)
    return [hash_rows(data.learned_keys(), salt=data.fingerprint) if data else UNKNOWN_ROWS]


def unchanged_data(stored: StoredTask) -> Dataset | None:
    with contextlib.suppress(UserError):
        data = reload_data(Source.parse(stored.source), stored.description)
        if data.fingerprint == stored.description["data"]:
            return data
    return None


def knowing_its_rows(model: ExportedModel) -> ExportedModel:
    """An export holds no hashes, since they would confirm a guessed row. Its run has them."""
    stored = stored_task(model)
    return dataclasses.replace(model, learned=learned_rows_of(stored)) if stored else model
