"""Which versions of which models are served, as the disk changes."""

import gc
import logging
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf import allocator
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.planning.model_lookup import read_card
from casmas_tf.serving.protocol import Refusal
from casmas_tf.serving.versions import Version
from casmas_tf.serving.wanted import Wanted

_log = logging.getLogger(__name__)


class _Slot(NamedTuple):
    """A version that is served, has ended, or has failed to load with this `error`.

    Attributes:
        stamp: The sizes and times of its files when it was tried. A change has it tried again.
    """

    version: Version | None
    stamp: object = None
    error: str = ""


class Catalogue:
    """One thread calls `update`, and replaces whole dicts. So requests read them without a lock."""

    def __init__(self) -> None:
        self._models: dict[str, dict[int, _Slot]] = {}
        self._labels: dict[str, Mapping[str, int]] = {}

    def update(self, wanted: Mapping[str, Wanted]) -> list[str]:
        """Loads new versions before it lets old ones go. Returns the error of each new failure."""
        errors, before = list[str](), self._served()
        for name, model in wanted.items():
            slots = dict(self._models.get(name, {}))
            for number, path in model.versions.items():
                if (stamp := _stamp(path)) != (old := slots.get(number, _Slot(None))).stamp:
                    try:
                        slots[number] = _Slot(Version(ExportedModel(path, read_card(path))), stamp)
                        _log.info("Serving version %d of %s.", number, name)
                    except UserError as error:
                        slots[number] = _Slot(old.version, stamp, str(error))
                        errors.append(str(error))
            if model.versions and all(slots[number].version for number in model.versions):
                ended = (number for number in slots if number not in model.versions)
                slots |= {number: _Slot(None, None, slots[number].error) for number in ended}
            self._labels, self._models = (
                {**self._labels, name: model.labels},
                {**self._models, name: slots},
            )
        self._models = {name: slots for name, slots in self._models.items() if name in wanted}
        if before - self._served():
            gc.collect()  # A graph refers to itself.
            allocator.release_freed()
        return errors

    def find(self, name: str, number: str | None, label: str | None) -> tuple[int, Version]:
        """Returns the version with this number or label, or else the newest."""
        slots = self._models.get(name, {})
        served = {key: slot.version for key, slot in slots.items() if slot.version}
        wanted = self._number(name, number, label)
        wanted = max(served, default=None) if wanted is None else wanted
        if wanted is None or wanted not in served:
            which = f"Latest({name})" if wanted is None else f"Specific({name}, {wanted})"
            raise Refusal(f"Servable not found for request: {which}", HTTPStatus.NOT_FOUND)
        return wanted, served[wanted]

    def status(self, name: str, number: str | None, label: str | None) -> dict[str, Any]:
        """Returns TF Serving's `GetModelStatusResponse`, with the newest version first."""
        wanted, slots = self._number(name, number, label), self._models.get(name, {})
        statuses = [
            {
                "version": str(key),
                "state": "AVAILABLE" if slot.version else "END",
                "status": {
                    "error_code": "UNKNOWN" if slot.error else "OK",
                    "error_message": slot.error,
                },
            }
            for key, slot in sorted(slots.items(), reverse=True)
            if wanted in (None, key)
        ]
        if not statuses:
            which = "any versions" if wanted is None else f"version {wanted}"
            raise Refusal(f"Could not find {which} of model {name}", HTTPStatus.NOT_FOUND)
        return {"model_version_status": statuses}

    @property
    def names(self) -> list[str]:
        return list(self._models)

    def _served(self) -> set[int]:
        slots = (slot for slots in self._models.values() for slot in slots.values())
        return {id(slot.version) for slot in slots if slot.version}

    def _number(self, name: str, number: str | None, label: str | None) -> int | None:
        if label is None:
            return None if number is None else int(number)
        if label not in (labels := self._labels.get(name, {})):
            raise Refusal(f"Unrecognized servable version label: {label}")
        return labels[label]


def _stamp(path: Path) -> object:
    return sorted((file, file.stat().st_size, file.stat().st_mtime_ns) for file in path.rglob("*"))
