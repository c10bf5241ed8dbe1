"""Atomic writing of files and folders, and reading of JSON files with a format number."""

import contextlib
import errno
import glob
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from casmas_tf.errors import Damaged, UserError

FORMAT = 1
PARTIAL_SUFFIX = ".partial"
# TensorFlow sets assets.extra aside for files that the graph does not read.
EXPORT_CARD = Path("assets.extra", "casmas.json")

Record = TypeVar("Record", bound=Mapping[str, Any])
"""A `TypedDict` that declares the fields of a stored file, or of a part of one."""


def cache_root() -> Path:
    """Returns the folder for downloads and features. Everything in it can be made again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "casmas"
    return absolute(os.environ.get("CASMAS_CACHE") or home)


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def bundled(folder: str) -> Path:
    """Returns the path of `flags` or `model_zoo`, in an installed package or in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def json_digest(content: Any) -> str:
    """Returns the SHA-256 of plain data. Runs store such hashes, so the rule must not change."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def file_digests(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file at any depth, except the hidden ones that file managers leave."""
    digests = {}
    for path in sorted(filter(Path.is_file, folder.rglob("[!.]*"))):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        digests[path.relative_to(folder).as_posix()] = digest
    return digests


@contextlib.contextmanager
def replacing(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """Yields a scratch path. The file or folder written there becomes `path` at the end.

    Args:
        previous: Where the file that it replaces goes.
    """
    scratch = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(scratch)
        yield scratch
        for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        if scratch.is_dir():
            _remove(path)
        elif previous and path.exists():
            path.replace(previous)
        scratch.replace(path)
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from None
    finally:
        with contextlib.suppress(OSError):
            _remove(scratch)


@contextlib.contextmanager
def without_wildcards(folder: Path) -> Iterator[Path]:
    """Yields a path to `folder` for TensorFlow, which takes a name like "run [2]" for a pattern."""
    if glob.escape(str(folder)) == str(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(shutil.copytree(folder, Path(scratch, "model")))


def cannot_write(path: Path, cause: str) -> UserError:
    full = any(os.strerror(code) in cause for code in (errno.ENOSPC, errno.EDQUOT))
    remedy = " All that was saved before is whole: free some space, and repeat the command."
    return UserError(f"Cannot write {path}: {cause.rstrip('.')}.{remedy if full else ''}")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)


def copy_folder(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copytree(source, scratch)


def write_json(path: Path, content: Mapping[str, Any], *, indent: int | None = 2) -> None:
    write_text(path, json_text({"format": FORMAT, **content}, indent=indent) + "\n")


def json_text(content: Any, *, indent: int | None = None) -> str:
    """Returns valid JSON, in which a number that is not finite becomes null."""
    try:
        return json.dumps(content, indent=indent, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return checked_format(json.loads(path.read_bytes()), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None


def read_record(path: Path, record_type: type[Record]) -> Record:
    """Reads a JSON file that casmas wrote, and checks it against its `TypedDict`."""
    return as_record(read_json(path), record_type, path)


def as_record(content: Any, record_type: type[Record], path: Path) -> Record:
    """Returns `content` unchanged, with any further keys, if it has the type's fields.

    Raises:
        Damaged: A field is missing or has another type. The message names it, and `path`.
    """
    try:
        msgspec.convert(content, record_type)
    except msgspec.ValidationError as error:
        raise Damaged(f"{path} is damaged: {error}.") from None
    return content


def checked_format(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or "format" not in content:
        raise UserError(f"{path} was not written by casmas: it has no format number.")
    if content["format"] != FORMAT:
        raise UserError(
            f"{path} has format {content['format']!r}, and this casmas reads format {FORMAT}. "
            "Upgrade casmas."
        )
    return content


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
