"""The steps that cut a text into words. Each puts marks in the texts, for `parts.cut`."""

from collections.abc import Mapping
from typing import Any

from casmas_tf.preprocessing.pieces.normalizers import Step, replacing
from casmas_tf.preprocessing.pieces.parts import CUT, SPACES, unsupported

_PUNCTUATION = r"[!-/:-@\[-`{-~\p{P}]"


def pre_tokenizer_steps(settings: Mapping[str, Any] | None) -> list[Step]:
    if settings is None:
        return []
    match settings["type"]:
        case "Sequence":
            inner = settings["pretokenizers"]
            return [step for each in inner for step in pre_tokenizer_steps(each)]
        case "BertPreTokenizer":
            return [replacing(f"[{SPACES}]+|({_PUNCTUATION})", CUT + rb"\1" + CUT)]
        case "WhitespaceSplit":
            return [replacing(f"[{SPACES}]+", CUT)]
    raise unsupported("the pre-tokenizer", settings["type"])
