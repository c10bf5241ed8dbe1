"""Finds the entries of a zoo, and reads their cards."""

import dataclasses
import functools
import os
import re
from pathlib import Path

from casmas_tf.cells.choice import Cell, cell_names, resolve_cell
from casmas_tf.cells.spec import ACTIVATIONS
from casmas_tf.errors import UserError, suggestion
from casmas_tf.export.versions import newest_version, versions_in
from casmas_tf.files import absolute, as_record, bundled, cannot_write, read_json
from casmas_tf.runs.migrations import upgraded
from casmas_tf.zoo.records import CARD, SPEC_ONLY, ZooCard
from casmas_tf.zoo.remote import is_address, remote_zoo

SPEC, PICTURE, PAGE = "cell.json", "cell.svg", "README.md"
RECIPE, FRONT_END = "recipe.flags", "front_end.json"
_FOLDER = "model_zoo"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One version of an entry, at NAME/VERSION. It never changes."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.parent.name

    def __str__(self) -> str:
        return f"{self.name}/{self.path.name}"

    @functools.cached_property
    def card(self) -> ZooCard:
        return as_record(upgraded(read_json(self.path / CARD)), ZooCard, self.path / CARD)

    @property
    def cell(self) -> Cell:
        return resolve_cell(self.card["cell"])

    def require_weights(self) -> None:
        if self.card["kind"] == SPEC_ONLY:
            raise UserError(
                f"The zoo's {self.name} is a spec without weights. Train it: casmas train "
                f"--cell={self.name} --tasks=... --run_dir=..."
            )


class Zoo:
    """The user's own zoo, and behind it the one that comes with casmas.

    Args:
        place: A folder or an address. The default is CASMAS_ZOO, or else ./model_zoo.
    """

    def __init__(self, place: str | os.PathLike[str] = "") -> None:
        self._place = os.fspath(place or os.environ.get("CASMAS_ZOO") or _FOLDER)
        self._remote = remote_zoo(self._place) if is_address(self._place) else None

    @property
    def own(self) -> Path:
        """The folder to add entries to."""
        if self._remote:
            raise UserError(
                f"--zoo: {self._place} can only be read. Add to a folder, and upload that."
            )
        return absolute(self._place)

    @property
    def _roots(self) -> list[Path]:
        own = self._remote.folder if self._remote else self.own
        return list(dict.fromkeys([own, bundled(_FOLDER)]))

    def whole(self, path: Path) -> Entry:
        """Returns a version with all its files. `entries` fetches only the cards."""
        if self._remote:
            try:
                self._remote.fetch(path)
            except OSError as error:
                raise cannot_write(path, error.strerror or str(error)) from None
        return Entry(path)

    def folders(self, *, own_only: bool = False) -> list[Path]:
        """Returns each entry's folder. An entry of the user's hides a bundled one of that name."""
        roots = reversed(self._roots[:1] if own_only else self._roots)
        found = {p.name: p for root in roots for p in root.glob("[!.]*") if versions_in(p)}
        return [found[name] for name in sorted(found)]

    def entries(self, *, own_only: bool = False) -> list[Entry]:
        """Returns the newest version of each entry."""
        paths = (newest_version(folder, CARD) for folder in self.folders(own_only=own_only))
        return [Entry(path) for path in paths if path]

    def find(self, name: str | os.PathLike[str]) -> Entry | None:
        """Finds NAME, NAME/VERSION, or the path of either. An existing path takes precedence."""
        places = [absolute(name)]
        if not os.path.exists(places[0]):
            places = [root / name for root in self._roots]
        paths = (newest_version(place, CARD) for place in places if os.path.isdir(place))
        return next((self.whole(path) for path in paths if path), None)

    def get(self, name: str | os.PathLike[str]) -> Entry:
        if entry := self.find(name):
            return entry
        raise UserError(
            f"There is no zoo entry {str(name)!r}.{self.suggestion(str(name))} "
            "'casmas zoo list' shows them, and --zoo=FOLDER names a zoo of your own."
        )

    def suggestion(self, name: str) -> str:
        return suggestion(name, [folder.name for folder in self.folders()])

    def cell(self, text: str) -> Cell:
        """What `--cell` names: an entry's cell, or whatever `resolve_cell` reads."""
        if (
            text.strip().lower() not in (*cell_names(), *ACTIVATIONS)
            and text
            and (entry := self.find(text))
        ):
            return entry.cell
        return resolve_cell(text, others=[folder.name for folder in self.folders()])


def require_entry_name(name: str) -> None:
    usable = re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,99}", name) and not name.endswith(".json")
    if not usable or name.lower() in (*cell_names(), *ACTIVATIONS):
        raise UserError(
            f"{name!r} cannot name a zoo entry. Begin with a letter, go on with letters, digits, "
            "'-', '_' and '.', and avoid what --cell reads otherwise, such as lstm."
        )
