"""Fetches files by their checksums, and a catalog task into the cache."""

import logging
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import filelock

from casmas_tf.data.catalog import CATALOG, Download
from casmas_tf.errors import UserError
from casmas_tf.files import cache_root, replacing

RETRIES = 3
_TIMEOUT = 30  # Seconds without a byte.

_log = logging.getLogger(__name__)


class NotDownloaded(Exception):
    """Its message is the cause, as a clause."""


def task_folder(name: str) -> Path:
    """Returns a task's folder in the cache. Tasks with the same download share a folder."""
    downloads = CATALOG[name].downloads
    owner = next(other for other, entry in CATALOG.items() if entry.downloads == downloads)
    return cache_root() / "tasks" / owner


def fetch(name: str) -> None:
    """Downloads and unpacks a task unless it is cached. The folder appears atomically."""
    folder = task_folder(name)
    if folder.is_dir():
        return
    downloads = cache_root() / "downloads" / name.partition("/")[0]
    try:
        downloads.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(downloads / f".{folder.name}.lock"):
            if not folder.is_dir():
                files = [_checked(name, one, downloads) for one in CATALOG[name].downloads]
                with replacing(folder) as scratch:
                    scratch.mkdir()
                    for file in files:
                        _unpack(file, scratch)
    except OSError as error:
        raise UserError(
            f"Cannot write to {downloads}: {error.strerror}. Set CASMAS_CACHE to another folder."
        ) from None


def download(
    address: str,
    path: Path,
    sha256: str | None,
    *,
    headers: Mapping[str, str] | None = None,
    is_large: bool = False,
) -> None:
    """Fetches a file, unless it is there and has this checksum. It appears only when it is whole.

    Args:
        is_large: Whether to show a progress bar, and to try again after a failure.
    """
    import pooch
    import requests

    store = pooch.create(
        path.parent,
        base_url="",
        registry={path.name: sha256},
        urls={path.name: address},
        retry_if_failed=RETRIES * is_large,
    )
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(is_large, 2**16, timeout=_TIMEOUT, headers=headers)
    try:
        store.fetch(path.name, downloader=downloader)
    except requests.HTTPError as error:
        answer = f"{error.response.status_code} {error.response.reason}"
        raise NotDownloaded(f"the server answers {answer}") from None
    except requests.RequestException as error:
        raise NotDownloaded(f"the connection fails ({type(error).__name__})") from None
    except ValueError:
        raise NotDownloaded("what arrives does not have the published checksum") from None


def _checked(name: str, file: Download, folder: Path) -> Path:
    import pooch

    path = folder / file.name
    if path.exists():
        if pooch.file_hash(str(path)) != file.sha256:
            raise UserError(
                f"{path} is not the published file of {name}: its SHA-256 is not "
                f"{file.sha256}. Remove it, and it is downloaded again."
            )
        return path
    _log.info("Downloading %s (%.1f MB) from %s.", name, file.size / 1e6, file.address)
    try:
        download(file.address, path, file.sha256, is_large=True)
    except NotDownloaded as cause:
        raise UserError(
            f"Cannot download {name} in {RETRIES + 1} tries: {cause}. Get {file.address} on "
            f"another machine, and put it at {path}."
        ) from None
    return path


def _unpack(file: Path, folder: Path) -> None:
    """Unpacks the archive's top folder. Only bare file names are used, so no file can escape."""
    if not zipfile.is_zipfile(file):
        shutil.copyfile(file, folder / file.name)
        return
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            parts = PurePosixPath(member.filename.replace("\\", "/")).parts
            hidden = any(part.startswith((".", "__MACOSX", "/")) or ":" in part for part in parts)
            if len(parts) <= 2 and not hidden and not member.is_dir():
                with archive.open(member) as packed, (folder / parts[-1]).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
