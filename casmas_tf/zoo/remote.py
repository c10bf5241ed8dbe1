"""A zoo behind a web address or in a hub repository. It is copied into the cache as needed.

Its `index.json` has the checksum of each card, and a card has those of its entry's other files.
"""

import functools
import hashlib
import logging
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from casmas_tf.data.downloads import NotDownloaded, download
from casmas_tf.errors import UserError
from casmas_tf.files import as_record, cache_root, read_json, read_record, replacing, write_json
from casmas_tf.zoo.records import CARD

INDEX = "index.json"

_HUB = "hf://"
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"  # So no file can lie outside its entry.

_log = logging.getLogger(__name__)


class _Index(TypedDict):
    """`cards` has the SHA-256 of the card of each NAME/VERSION."""

    cards: dict[str, str]


class _Checksums(TypedDict):
    checksums: dict[str, str]


def is_address(zoo: str) -> bool:
    return zoo.startswith((_HUB, "https://", "http://"))


def write_index(folder: Path) -> None:
    """Lets a zoo's folder be used from wherever it is uploaded."""
    cards = sorted(path for path in folder.glob(f"[!.]*/*/{CARD}") if path.parent.name.isdecimal())
    digests = {
        card.parent.relative_to(folder).as_posix(): hashlib.sha256(card.read_bytes()).hexdigest()
        for card in cards
    }
    write_json(folder / INDEX, {"cards": digests})


class RemoteZoo:
    """Fetches the cards when `folder` is first read, and an entry's other files in `fetch`."""

    def __init__(self, address: str) -> None:
        self._address, self._fetched = address.rstrip("/"), set[Path]()
        self._cache = (
            cache_root() / "zoos" / hashlib.sha256(self._address.encode()).hexdigest()[:16]
        )

    @functools.cached_property
    def folder(self) -> Path:
        """The copy in the cache. While the zoo cannot be reached, what is there goes on serving."""
        try:
            with replacing(self._cache / INDEX) as scratch:
                self._download(INDEX, None, scratch)
                read_record(scratch, _Index)
        except UserError as error:
            if not (self._cache / INDEX).exists():
                raise UserError(f"{error} 'casmas zoo index' gives a zoo that file.") from None
            _log.warning("%s The copy in %s is used.", error, self._cache)
        cards = read_record(self._cache / INDEX, _Index)["cards"]
        self._require(cards, f"{_NAME}/[0-9]+", INDEX)
        for version, digest in cards.items():
            self._download(f"{version}/{CARD}", digest)
        return self._cache

    def fetch(self, entry: Path) -> None:
        """Makes a version in the cache whole. Any other folder is left alone."""
        if self._cache not in entry.parents or entry in self._fetched:
            return
        version = entry.relative_to(self._cache).as_posix()
        checksums = as_record(read_json(entry / CARD), _Checksums, entry / CARD)["checksums"]
        self._require(checksums, f"{_NAME}(/{_NAME})*", f"{version}/{CARD}")
        for name, digest in checksums.items():
            if name != CARD:
                self._download(f"{version}/{name}", digest)
        self._fetched.add(entry)

    def _require(self, names: Mapping[str, str], pattern: str, source: str) -> None:
        for name in (name for name in names if not re.fullmatch(pattern, name)):
            raise UserError(f"--zoo: {source} of {self._address} lists {name!r}, which is no name.")

    def _download(self, name: str, digest: str | None, path: Path | None = None) -> None:
        url, headers = self._request(name)
        try:
            download(url, path or self._cache / name, digest, headers=headers)
        except NotDownloaded as cause:
            raise UserError(f"--zoo: cannot fetch {name} from {self._address}: {cause}.") from None

    def _request(self, name: str) -> tuple[str, dict[str, Any]]:
        if not self._address.startswith(_HUB):
            return f"{self._address}/{urllib.parse.quote(name)}", {}
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        repository, _, revision = self._address.removeprefix(_HUB).partition("@")
        try:
            return hf_hub_url(repository, name, revision=revision or None), build_hf_headers()
        except ValueError:
            raise UserError(f"--zoo: write {self._address} as hf://OWNER/NAME.") from None


remote_zoo = functools.cache(RemoteZoo)
"""Returns the zoo at an address. A process asks for its index once."""
