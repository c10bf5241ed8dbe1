"""Fetches a catalog task into the cache, once."""

import logging
import shutil
import zipfile
from pathlib import Path, PurePosixPath

import filelock

from casmas_tf.data.catalog import CATALOG, Download
from casmas_tf.errors import UserError
from casmas_tf.files import cache_root, replacing

RETRIES = 3
_TIMEOUT = 30  # Seconds without a byte.

_log = logging.getLogger(__name__)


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


def _checked(name: str, download: Download, folder: Path) -> Path:
    import pooch
    import requests

    path = folder / download.name
    if path.exists():
        if pooch.file_hash(str(path)) != download.sha256:
            raise UserError(
                f"{path} is not the published file of {name}: its SHA-256 is not "
                f"{download.sha256}. Remove it, and it is downloaded again."
            )
        return path
    _log.info("Downloading %s (%.1f MB) from %s.", name, download.size / 1e6, download.address)
    store = pooch.create(
        folder,
        base_url="",
        registry={download.name: download.sha256},
        urls={download.name: download.address},
        retry_if_failed=RETRIES,
    )
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        store.fetch(download.name, downloader=pooch.HTTPDownloader(True, 2**16, timeout=_TIMEOUT))
    except requests.HTTPError as error:
        cause = f"the server answers {error.response.status_code} {error.response.reason}"
    except requests.RequestException as error:
        cause = f"the connection fails ({type(error).__name__})"
    except ValueError:
        cause = "what arrives does not have the published checksum"
    else:
        return path
    raise UserError(
        f"Cannot download {name} in {RETRIES + 1} tries: {cause}. Get {download.address} on "
        f"another machine, and put it at {path}."
    )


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
