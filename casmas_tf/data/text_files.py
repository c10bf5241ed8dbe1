"""Reads text files in the encodings that programs commonly save."""

import codecs
import gzip
import io
import logging
import re
import zlib
from pathlib import Path

from casmas_tf.errors import UserError

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
ARROW_STARTS = (b"PAR1\x15", b"\xff\xff\xff\xff")
GZIP_START = b"\x1f\x8b"
MAX_UNPACKED = 2_000_000_000  # Bytes.
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")

_log = logging.getLogger(__name__)


def plain_name(path: Path) -> Path:
    """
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


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def decode(content: bytes, path: Path) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252. Every line then ends in a plain newline."""
    if is_binary(content):
        raise UserError(f"{path} is not a text file. Save it as TSV, CSV, JSON or JSON Lines.")
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: the text is damaged or mixes encodings. Save it as UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: there is a NUL byte, which no text file holds.")
    if encoding == "cp1252":
        _log.warning("%s is not UTF-8, so it is read as Windows-1252.", path)
    text = re.sub(r"\r+\n?", _newlines, text) if "\r\r" in text else text.replace("\r\n", "\n")
    # Files that were joined with `cat` keep their marks, and DOS programs end with Ctrl-Z.
    return text.replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def _newlines(returns: re.Match[str]) -> str:
    """Some programs end a line with two returns and a newline."""
    return "\n" if returns[0].endswith("\n") else returns[0]


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if len(content) >= 4 and content[:4].count(0) == 2:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    if content.isascii():
        return "utf-8"
    # A UTF-8 file with a few bad bytes must be refused, not read as Windows-1252 throughout.
    bad_bytes = len(content) - len(content.decode("utf-8", "ignore").encode())
    mostly_utf8 = not bad_bytes or 4 * len(_UTF8_SEQUENCE.findall(content)) >= bad_bytes
    return "utf-8" if mostly_utf8 else "cp1252"
