"""Reads text files in the encodings that programs commonly save."""

import contextlib
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import chardet

from casmas_tf.errors import UserError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Windows and spreadsheets save. Rarer encodings would win over these by chance.
_LEGACY = (*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5hkscs")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
ARROW_STARTS = (b"PAR1\x15", b"\xff\xff\xff\xff", b"ARROW1\0", b"FEA1\0")
GZIP_START = b"\x1f\x8b"
MAX_UNPACKED = 2_000_000_000  # Bytes.
_SAMPLE = 2**20  # Bytes.

_log = logging.getLogger(__name__)


def plain_name(path: Path) -> Path:
    """Returns the path without a final ".gz".

    >>> plain_name(Path("train.tsv.gz")).name
    'train.tsv'
    """
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Opens a file for reading bytes, which are unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_START) else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged or incomplete: {error}.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    with opened(path) as file:
        if not isinstance(file, gzip.GzipFile):
            return file.read()
        pieces, size = [], 0
        while size <= MAX_UNPACKED and (piece := file.read(2**24)):
            pieces.append(piece)
            size += len(piece)
    if size > MAX_UNPACKED:
        raise UserError(f"{path} unpacks to over {MAX_UNPACKED / 1e9:g} GB, which is the limit.")
    return b"".join(pieces)


def first_lines(path: Path) -> list[bytes]:
    """Returns the start of a file, to judge its layout by. The last line may be cut off.

    Without their zero bytes, UTF-16 lines have the same spaces and breaks as any others.
    """
    with opened(path) as file:
        return file.read(2**16).replace(b"\0", b"").splitlines()


def is_binary(content: bytes) -> bool:
    return content.startswith((*WORKBOOK_STARTS, *ARROW_STARTS, GZIP_START))


def read_text(path: Path, encoding: str = "") -> str:
    return decode(read_bytes(path), path, encoding)


def decode(content: bytes, path: Path, encoding: str = "") -> str:
    """Like `exact_text`, but every line ends in a plain newline."""
    return with_plain_breaks(exact_text(content, path, encoding))


def with_plain_breaks(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def exact_text(content: bytes, path: Path, encoding: str = "") -> str:
    """Turns a file's bytes into text. Line breaks stay as they are, since offsets count them.

    Args:
        encoding: The encoding to use if the file is not UTF-8, UTF-16 or UTF-32. By default it is
            detected.
    """
    if is_binary(content):
        raise UserError(f"{path} is not a text file. Save it as TSV, CSV, JSON or JSON Lines.")
    taken = _encoding_of(content, path, encoding)
    try:
        text = content.decode(taken)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _not_valid(f"{path}, line {line}", taken) from None
    if "\0" in text:
        raise _has_nul(path, text.count("\n", 0, text.index("\0")) + 1)
    return _without_marks(text.replace("\r\r\n", "\r\n"))  # Python's csv writes that on Windows.


class TextLines:
    """The lines of a file, each with its line break. Each iteration reads the file again.

    The encoding is that of the first part of the file that is not plain ASCII.
    """

    def __init__(self, path: Path, encoding: str = "") -> None:
        self._path = path
        with opened(path) as file:
            blocks = iter(lambda: b"".join(file.readlines(_SAMPLE)), b"")
            first = next(blocks, b"")
            sample = next((one for one in chain([first], blocks) if not one.isascii()), first)
        self._encoding = _encoding_of(sample, path, encoding)

    def __iter__(self) -> Iterator[str]:
        number = 0
        with opened(self._path) as file:
            try:
                lines = io.TextIOWrapper(file, self._encoding, newline="")
                for number, line in enumerate(lines, start=1):
                    if "\0" in line:
                        raise _has_nul(self._path, number)
                    yield _without_marks(line)
            except UnicodeError:
                raise _not_valid(f"{self._path}, after line {number}", self._encoding) from None


@contextlib.contextmanager
def without_encoding_notes() -> Iterator[None]:
    """For a first look at files that will be read again."""
    _log.addFilter(drop := lambda record: False)
    try:
        yield
    finally:
        _log.removeFilter(drop)


def _encoding_of(content: bytes, path: Path, encoding: str) -> str:
    detected = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE if encoding else (*_UNICODE, *_LEGACY),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if detected in _LEGACY and not content.isascii():  # Control codes can mislead chardet.
        line = next(line for line in io.BytesIO(content) if not line.isascii())
        _log.warning(
            "%s is not UTF-8, and is read as %s: %r. If that looks wrong, give --encoding.",
            *(path, detected, line.decode(detected, "replace").strip()[:80]),
        )
    elif detected and detected.startswith(("utf-16", "utf-32")):
        _log.info("%s is read as %s.", path, detected)
    return detected or encoding or "utf-8"


def _not_valid(place: str, encoding: str) -> UserError:
    return UserError(
        f"{place}: the text is not valid {encoding}. Save the file as UTF-8, or name its encoding "
        "with --encoding."
    )


def _has_nul(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: there is a NUL byte, which no text file holds.")


def _without_marks(text: str) -> str:
    """Files that were joined with `cat` keep their byte order marks. DOS ends with Ctrl-Z."""
    return (re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text).rstrip("\x1a")
