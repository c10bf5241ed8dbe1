"""The steps that rewrite a text before it is cut into words."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.preprocessing.composing import composed
from casmas_tf.preprocessing.pieces.parts import SPACES, unsupported
from casmas_tf.preprocessing.pieces.replacements import CharacterMap, Replacements

Step = Callable[[tf.Tensor], tf.Tensor]

_CODES = 0x30000  # No later character has a case or a decomposition.
# BertNormalizer goes by Unicode 8, so it keeps the format characters and marks that came later.
_LATER_FORMATS = r"\x{890}-\x{8e2}\x{110cd}-\x{1343f}"
_LATER_MARKS = (
    r"\x{7fd}\x{898}-\x{8e1}\x{9fe}\x{afa}-\x{aff}\x{b55}\x{c04}-\x{c3c}\x{d00}\x{d3b}-\x{d3c}"
    r"\x{d81}\x{eba}\x{ece}\x{180f}-\x{1886}\x{1abf}-\x{1ace}\x{1df6}-\x{1dfb}\x{a82c}\x{a8c5}"
    r"\x{a8ff}\x{a9bd}\x{10d24}-\x{10f85}\x{11070}-\x{11074}\x{110c2}\x{111c9}\x{111cf}"
    r"\x{1123e}-\x{11241}\x{1133b}\x{11438}-\x{1145e}\x{1182f}-\x{13455}\x{16f4f}\x{16fe4}"
    r"\x{1cf00}-\x{1cf46}\x{1e000}-\x{1e4ef}\x{1e944}-\x{1e94a}"
)
_CONTROLS = rf"[^\t\n\r\P{{Cc}}]|[^{_LATER_FORMATS}\P{{Cf}}]|[\p{{Co}}\x{{fffd}}]"
_ACCENTS = rf"[^{_LATER_MARKS}\P{{Mn}}]|\x{{1734}}"
HAN = (
    r"[\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}"
    r"\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}]"
)


def normalizer_steps(settings: Mapping[str, Any] | None) -> list[Step]:
    """Returns the steps in order. A step that has a `table` needs it in an export."""
    if settings is None:
        return []
    match settings["type"]:
        case "Sequence":
            return [step for inner in settings["normalizers"] for step in normalizer_steps(inner)]
        case "BertNormalizer":
            return _bert_steps(settings)
        case "Precompiled":
            encoded = settings["precompiled_charsmap"]
            return [CharacterMap(encoded)] if encoded else []
        case "NFC":
            return [composed]
        case "Strip":
            sides = {"strip_left": f"^[{SPACES}]+", "strip_right": f"[{SPACES}]+$"}
            return [replacing(pattern, "") for side, pattern in sides.items() if settings[side]]
        case "Replace":
            pattern, rewrite = settings["pattern"], settings["content"].replace("\\", r"\\")
            if "String" in pattern:
                return [replacing(re.escape(pattern["String"]), rewrite)]
            if pattern["Regex"] != " {2,}":  # Other patterns may mean something else to TensorFlow.
                raise unsupported("the pattern", pattern["Regex"])
            return [replacing(pattern["Regex"], rewrite)]
    raise unsupported("the normalizer", settings["type"])


def replacing(pattern: str, rewrite: str | bytes) -> Step:
    return lambda texts: tf.strings.regex_replace(texts, pattern, rewrite)


def _bert_steps(settings: Mapping[str, Any]) -> list[Step]:
    lowers, strips = settings["lowercase"], settings["strip_accents"]
    steps: list[Step] = []
    if settings["clean_text"]:
        steps += [replacing(_CONTROLS, ""), replacing(r"[\t\n\r]|[^ \P{Z}]", " ")]
    if settings["handle_chinese_chars"]:
        steps.append(replacing(HAN, r" \0 "))
    strips = lowers if strips is None else strips
    if lowers or strips:
        steps.append(Replacements(_plain_letters(lowers, strips)))
    if strips:
        steps.append(replacing(_ACCENTS, ""))
    return [*steps, tf.strings.lower] if lowers else steps


@functools.cache
def _plain_letters(lowers: bool, decomposes: bool) -> dict[str, str]:
    """Leaves out ASCII, which `tf.strings.lower` does faster."""
    letters = list(map(chr, range(0x80, _CODES)))
    plain = [unicodedata.normalize("NFD", letter) for letter in letters] if decomposes else letters
    plain = list(map(str.lower, plain)) if lowers else plain
    return {old: new for old, new in zip(letters, plain, strict=True) if old != new}
