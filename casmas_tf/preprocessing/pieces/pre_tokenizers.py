"""The steps that cut a text into words. Each puts marks in the texts, for `parts.cut`."""

import re
from collections.abc import Mapping
from typing import Any

from casmas_tf.preprocessing.pieces.normalizers import Step, replacing
from casmas_tf.preprocessing.pieces.parts import AROUND, CUT, SPACES, unsupported

PUNCTUATION = r"[!-/:-@\[-`{-~\p{P}]"
BYTE_PAIR_WORD = (
    rf"'(?:[stmd]|re|ve|ll)| ?\p{{L}}+| ?\p{{N}}+| ?[^{SPACES}\p{{L}}\p{{N}}]+|[{SPACES}]+"
)


def pre_tokenizer_steps(settings: Mapping[str, Any] | None) -> list[Step]:
    if settings is None:
        return []
    match settings["type"]:
        case "Sequence":
            inner = settings["pretokenizers"]
            return [step for each in inner for step in pre_tokenizer_steps(each)]
        case "BertPreTokenizer":
            return [replacing(f"[{SPACES}]+|({PUNCTUATION})", CUT + rb"\1" + CUT)]
        case "WhitespaceSplit":
            return [replacing(f"[{SPACES}]+", CUT)]
        case "Metaspace":
            return [_metaspace(settings)]
        case "ByteLevel" if settings.get("use_regex", True):
            start = [replacing("^[^ ]", r" \0")] if settings["add_prefix_space"] else []
            # The last of several spaces belongs to the next word. The patterns cannot look ahead.
            runs = replacing(f"[{SPACES}][^{SPACES}]+", AROUND)
            return [*start, runs, replacing(BYTE_PAIR_WORD, AROUND)]
    raise unsupported("the pre-tokenizer", settings["type"])


def _metaspace(settings: Mapping[str, Any]) -> Step:
    """Writes a space as a character of its own, with which a word then begins."""
    scheme = settings.get("prepend_scheme", "always")
    if scheme not in ("always", "never"):
        raise unsupported("the prepend_scheme", scheme)
    space = settings["replacement"]
    either = f"[ {re.escape(space)}]"
    prepends = scheme == "always" and settings.get("add_prefix_space", True)
    start = replacing(f"^[^ {re.escape(space)}]", r" \0")
    mark = replacing(either, (CUT if settings.get("split", True) else b"") + space.encode())
    return (lambda texts: mark(start(texts))) if prepends else mark
