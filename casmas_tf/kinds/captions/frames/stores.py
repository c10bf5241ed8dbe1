"""Frame features on disk. They are read clip by clip, and never all at once."""

import abc
import threading
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.errors import UserError
from casmas_tf.files import read_json

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
SUFFIXES = (".npy", ".npz", *HDF5_SUFFIXES)
RECIPE_FILE = "extraction.json"
TIMES_SUFFIX = ".times.json"
_OWN_KEYS = {"arr_0", "features", "feature", "feats", "feat"}
_DAMAGE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error)


class Store(abc.ABC):
    """A collection of clips' frame features.

    Attributes:
        place: Where it is, for messages.
        recipe: How `casmas extract` made the features, if it did.
    """

    place: str
    names: Sequence[str]
    recipe: Mapping[str, Any] | None = None

    @property
    def grid(self) -> int:
        """For photos, the side of the grid whose places stand for the frames. Otherwise 0."""
        return (self.recipe or {}).get("grid", 0)

    def read(self, name: str) -> np.ndarray:
        """A clip's checked features, [frames, width] in float32. A lone vector is one frame."""
        try:
            values = self._read(name)
        except _DAMAGE as error:
            raise UserError(f"{self.of(name)} cannot be read: {error}") from None
        if values.dtype.kind not in "fiub":
            raise UserError(f"{self.of(name)} must be numbers, but are {values.dtype}.")
        if not values.size or not values.ndim or sum(size > 1 for size in values.shape) > 2:
            raise UserError(
                f"{self.of(name)} must have the shape [frames, width], but have "
                f"{list(values.shape)}."
            )
        if values.ndim != 2:
            values = np.atleast_2d(values.squeeze())
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        if not (finite := np.isfinite(values)).all():
            raise UserError(
                f"{self.of(name)} hold a NaN or an infinity, in frame {finite.all(axis=1).argmin()}"
                ". Make them again, or remove the clip."
            )
        return values

    def times(self, name: str) -> Sequence[float] | None:
        """The second at which each frame is shown, if that is known."""
        return None

    def of(self, name: str) -> str:
        return f"The features of the clip {name} in {self.place}"

    @abc.abstractmethod
    def _read(self, name: str) -> np.ndarray: ...


class FileStore(Store):
    """A .npy or .npz for each clip, or .npz and HDF5 files with an array for each."""

    def __init__(self, path: Path) -> None:
        self.place, self._path = str(path), path
        self._entries: dict[str, tuple[Path, Any, str]] = {}
        self._lock = threading.Lock()  # An open archive has one position.
        for file in files_in(path, SUFFIXES) if path.is_dir() else [path]:
            try:
                self._add(file)
            except _DAMAGE as error:
                raise UserError(f"The features in {file} cannot be read: {error}") from None
        self.names = list(self._entries)
        if path.is_dir() and (path / RECIPE_FILE).exists():
            self.recipe = read_json(path / RECIPE_FILE)["recipe"]

    def times(self, name: str) -> Sequence[float] | None:
        path = self._entries[name][0].with_suffix(TIMES_SUFFIX)
        return read_json(path)["times"] if path.exists() else None

    def _add(self, file: Path) -> None:
        root = self._path if self._path.is_dir() else file.parent
        own = file.relative_to(root).with_suffix("").as_posix()
        archive, keys = _open(file)
        if len(keys) == 1 and keys[0] in _OWN_KEYS:
            archive.close()  # There may be more of these than a process can keep open.
            found: dict[str, tuple[Path, Any, str]] = {own: (file, None, keys[0])}
        elif archive is None:
            found = {own: (file, None, "")}
        else:
            found = {_clip_of(key, keys): (file, archive, key) for key in keys}
        for name, entry in found.items():
            if self._entries.setdefault(name, entry) is not entry:
                raise UserError(
                    f"Both {self._entries[name][0]} and {file} hold features called {name}. Name "
                    'the one to use in the task\'s task.toml, as features = "FILE".'
                )

    def _read(self, name: str) -> np.ndarray:
        file, archive, key = self._entries[name]
        if not key:
            with file.open("rb") as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)
        if archive is None:
            with _open(file)[0] as own:
                return np.asarray(own[key])
        with self._lock:
            return np.asarray(archive[key])


def files_in(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """Lists files at any depth, except hidden files such as the ._NAME files of macOS."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def _open(file: Path) -> tuple[Any, list[str]]:
    """Opens a file that holds several arrays, and lists their keys. A .npy file has no keys."""
    if file.suffix.lower() == ".npz":
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz file.")
        archive = np.load(file, allow_pickle=False)
        return archive, list(archive)
    if file.suffix.lower() in HDF5_SUFFIXES:
        import h5py

        archive, keys = h5py.File(file, "r", locking=False), []
        archive.visititems(lambda key, item: keys.append(key) if hasattr(item, "shape") else None)
        return archive, keys
    return None, []


def _clip_of(key: str, keys: Sequence[str]) -> str:
    """In HDF5, a clip may be a group with an array of the same name in each."""
    group, _, last = key.rpartition("/")
    same = all(other.rpartition("/")[2] == last for other in (keys[0], keys[-1]))
    return group if group and same else key
