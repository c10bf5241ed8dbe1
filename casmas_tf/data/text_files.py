"""Reads text files in the encodings that programs commonly save."""

import gzip
import io
import logging
import re
import zlib
from pathlib import Path

import chardet

from casmas_tf.errors import UserError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Windows and spreadsheets save. Rarer encodings would win over these by chance.
_LEGACY = (*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5hkscs")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
ARROW_STARTS = (b"PAR1\x15", b"\xff\xff\xff\xff")
GZIP_START = b"\x1f\x8b"
MAX_UNPACKED = 2_000_000_000  # Bytes.

_log = logging.getLogger(__name__)


def plain_name(path: Path) -> Path:
    """Returns the path without a final ".gz".

    >>> plain_name(Path("train.tsv.gz")).name
    'train.tsv'
    """
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        content = path.read_bytes()
        if not content.startswith(GZIP_START):
            return content
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content))
        pieces, size = [], 0
        while size <= MAX_UNPACKED and (piece := unpacked.read(2**24)):
            pieces.append(piece)
            size += len(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged or incomplete: {error}.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if size > MAX_UNPACKED:
        raise UserError(f"{path} unpacks to over {MAX_UNPACKED / 1e9:g} GB, which is the limit.")
    return b"".join(pieces)


def is_binary(content: bytes) -> bool:
    return content.startswith((*WORKBOOK_STARTS, *ARROW_STARTS, GZIP_START))


def read_text(path: Path, encoding: str = "") -> str:
    return decode(read_bytes(path), path, encoding)


def decode(content: bytes, path: Path, encoding: str = "") -> str:
    """Turns a file's bytes into text in which every line ends in a plain newline.

    Args:
        encoding: The encoding to use if the file is not UTF-8, UTF-16 or UTF-32. By default it is
            detected.
    """
    if is_binary(content):
        raise UserError(f"{path} is not a text file. Save it as TSV, CSV, JSON or JSON Lines.")
    detected = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE if encoding else (*_UNICODE, *_LEGACY),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    taken = detected or encoding or "utf-8"
    try:
        text = content.decode(taken)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{path}, line {line}: the text is not valid {taken}. Save the file as UTF-8, or name "
            "its encoding with --encoding."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: there is a NUL byte, which no text file holds.")
    if detected in _LEGACY:
        sample = next(line for line in io.StringIO(text) if not line.isascii()).strip()[:80]
        _log.warning(
            "%s is not UTF-8, and is read as %s: %r. If that looks wrong, give --encoding.",
            *(path, detected, sample),
        )
    elif detected and detected.startswith(("utf-16", "utf-32")):
        _log.info("%s is read as %s.", path, detected)
    text = re.sub(r"\r+\n?", _newlines, text) if "\r\r" in text else text.replace("\r\n", "\n")
    # Files that were joined with `cat` keep their marks, and DOS programs end with Ctrl-Z.
    return text.replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def _newlines(returns: re.Match[str]) -> str:
    """Some programs end a line with two returns and a newline."""
    return "\n" if returns[0].endswith("\n") else returns[0]
