"""Finds a clip's features or video, whether or not either name has a folder or an extension."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.frames.stores import files_in
from casmas_tf.pictures.files import PHOTO_SUFFIXES

VIDEO_SUFFIXES = (
    *(".3g2", ".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)
_EXTENSIONS = re.compile(
    rf"({'|'.join(map(re.escape, (*VIDEO_SUFFIXES, *PHOTO_SUFFIXES, '.npy', '.npz', '.')))})+$",
    re.IGNORECASE,
)


def media_in(folder: Path, *, photos_first: bool = False) -> list[str]:
    """Returns the relative paths of a folder's videos, or else of its photos.

    Pictures beside videos are usually their thumbnails, so the two are never mixed.
    """
    first, second = (
        (PHOTO_SUFFIXES, VIDEO_SUFFIXES) if photos_first else (VIDEO_SUFFIXES, PHOTO_SUFFIXES)
    )
    files = files_in(folder, first) or files_in(folder, second)
    return [file.relative_to(folder).as_posix() for file in files]


def bare_name(name: str) -> str:
    """
    >>> bare_name("clips\\\\Take 1.5.MP4.npy"), bare_name("take.2")
    ('Take 1.5', 'take.2')
    """
    return _without_extension(name).rpartition("/")[2]


def _without_extension(name: str) -> str:
    # macOS spells an accent in a file's name as two characters.
    return _EXTENSIONS.sub("", unicodedata.normalize("NFC", name)).replace("\\", "/")


class Names:
    """Matches a name exactly, or else by ignoring first its extension, then its folder and case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._known: dict[tuple[int, str], list[str]] = collections.defaultdict(list)
        for name in names:
            for spelling in self._spellings(name):
                self._known[spelling].append(name)

    def find(self, *names: str) -> str | None:
        """Returns the match of the first of the `names` that has one."""
        for name in filter(None, names):
            for spelling in self._spellings(name):
                found = self._known.get(spelling, [])
                if len(found) > 1:
                    raise UserError(
                        f"The clip {name!r} could be {' or '.join(found[:5])}. Write its name in "
                        "full, or remove the others."
                    )
                if found:
                    return found[0]
        return None

    @staticmethod
    def _spellings(name: str) -> Iterable[tuple[int, str]]:
        bare = bare_name(name)
        return enumerate((name, _without_extension(name), bare, bare.casefold()))


def read_mapping(path: Path) -> dict[str, str]:
    """Lines with two names of one clip, as MSVD's. Each name then leads to the other."""
    mapping = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if len(names := line.replace(",", " ").split()) == 2:
            mapping.update({names[0]: names[1], names[1]: names[0]})
        elif names:
            raise UserError(
                f"{path}, line {number}: expected two names of one clip, as in "
                f"'abc_5_15 vid1', but found {line[:60]!r}."
            )
    return mapping


def some(names: Sequence[str], most: int = 5) -> str:
    """
    >>> some(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
