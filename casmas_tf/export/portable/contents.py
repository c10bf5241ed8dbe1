"""What a kind hands to `casmas export`, whichever format is wanted."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from casmas_tf.export.portable import runtime

UNKNOWN_WORD = "[UNK]"


@dataclasses.dataclass(frozen=True)
class Graph:
    """A function from named tensors to named tensors, without strings or lookup tables.

    Attributes:
        inputs: The `tf.TensorSpec` of each input that `function` may read. The converted model has
            only those that it does read.
    """

    function: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    inputs: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Contents:
    """The `graphs` by the stem of their file, and what a client needs beside them.

    Attributes:
        client: The module whose `Model(folder)` turns texts into the graph's inputs.
        settings: What the client reads from `model.json`.
        tokenizer: The result of `tokenizer_json`.
        arrays: They are stored in `features.npz`.
        pieces: The result of `pieces_json`, if the graph holds a pretrained encoder.
    """

    graphs: Mapping[str, Graph]
    client: ModuleType | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tokenizer: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    pieces: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def write_client(self, folder: Path) -> None:
        """Writes the client, with all that it reads except the model and `model.json`."""
        if not self.client:
            return
        source = inspect.getsource(self.client).replace(
            f"from {runtime.__name__} ", "from runtime "
        )
        texts = {
            "client.py": source,
            "runtime.py": inspect.getsource(runtime),
            "tokenizer.json": json.dumps(self.tokenizer, ensure_ascii=False),
        }
        if self.pieces:
            texts["pieces.json"] = json.dumps(
                self.pieces, ensure_ascii=False, separators=(",", ":")
            )
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        if self.arrays:
            np.savez_compressed(folder / "features.npz", allow_pickle=False, **self.arrays)


def tokenizer_json(
    words: Sequence[str],
    *,
    replaced: Mapping[str, str],
    lower: bool,
    spaces: str,
    tokens: Sequence[str],
    composes: bool = False,
) -> dict[str, Any]:
    """Describes a word tokenizer in the format of Hugging Face's `tokenizers`.

    Args:
        words: The known words, whose ids count from 1.
        replaced: Patterns, and the text that takes the place of each. This comes first.
        spaces: The pattern of what lies between tokens.
        tokens: Patterns that are applied one after another. Each match becomes a piece of its own.
        composes: Whether the text is brought into Unicode's NFC before all else.
    """
    changes: list[dict[str, Any]] = [{"type": "NFC"}] if composes else []
    changes += [
        {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
        for pattern, content in replaced.items()
    ]
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
        for pattern, behavior in [(spaces, "Removed"), *((one, "Isolated") for one in tokens)]
    ]
    return {
        "version": "1.0",
        **dict.fromkeys(["truncation", "padding", "post_processor", "decoder"]),
        "added_tokens": [],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [*changes, {"type": "Lowercase"}] if lower else changes,
        },
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "model": {
            "type": "WordLevel",
            "unk_token": UNKNOWN_WORD,
            "vocab": {word: place for place, word in enumerate([UNKNOWN_WORD, *words])},
        },
    }
