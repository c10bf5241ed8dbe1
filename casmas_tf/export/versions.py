"""Numbered versions of a model, in TF Serving's layout: NAME/1, NAME/2, ..."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from casmas_tf.errors import UserError
from casmas_tf.files import PARTIAL_SUFFIX


def versions_in(folder: Path, marker: str | Path = "") -> list[Path]:
    """The versions that hold the file `marker`, the oldest first."""
    found = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return sorted((p for p in found if (p / marker).exists()), key=lambda path: int(path.name))


def newest_version(folder: Path, marker: str | Path) -> Path | None:
    """`folder` if it holds the file `marker`, or else its highest version that does."""
    if (folder / marker).exists():
        return folder
    return next(reversed(versions_in(folder, marker)), None)


class Draft:
    """A version in the making. Its name is not a number, so no server or reader sees it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"

    def release(self) -> Path:
        """Gives it the next number. A rename never replaces a folder that holds anything."""
        for path in filter(Path.is_file, self.path.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        while True:
            taken = [int(path.name) for path in versions_in(self.path.parent)]
            version = self.path.with_name(str(max(taken, default=0) + 1))
            try:
                return self.path.rename(version)
            except OSError:
                if not version.exists():  # Otherwise another process was quicker.
                    raise


def remove_drafts(folder: Path) -> None:
    """Removes what killed processes have left. The caller must keep other writers out."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Draft]:
    """A draft that is not released leaves nothing behind."""
    draft, new = Draft(folder), not os.path.exists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
        if new:
            with contextlib.suppress(OSError):
                folder.rmdir()
