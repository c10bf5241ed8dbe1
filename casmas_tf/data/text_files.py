"""Bytes to text, in whichever encoding a program saved it."""

import codecs
import logging
import re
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
_BINARY_STARTS = (b"PK\x03\x04", b"\x1f\x8b", b"PAR1\x15", b"\xd0\xcf\x11\xe0")
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")

_log = logging.getLogger(__name__)


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252. Every line then ends in a plain newline."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(_BINARY_STARTS):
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
    # Files that were joined with `cat` keep their marks, and DOS programs end with Ctrl-Z.
    return re.sub(r"\r+\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")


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
