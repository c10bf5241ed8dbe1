"""Runs an ONNX or a LiteRT file, and splits texts as a tokenizer.json says.

`casmas export` copies this file beside the model. It needs neither casmas nor TensorFlow.
"""

import json
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import regex


class Runtime:
    """A model file, as a function from named arrays to named arrays.

    Attributes:
        inputs: The names of the model's inputs. A call ignores any others.
    """

    def __init__(self, path: Path) -> None:
        self._session = None
        if path.suffix == ".onnx":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # The model is too small to gain from more.
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options)
            self.inputs = [one.name for one in self._session.get_inputs()]
        else:
            from ai_edge_litert.interpreter import Interpreter

            self._runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
            self.inputs = list(self._runner.get_input_details())

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feed = {name: inputs[name] for name in self.inputs}
        if not self._session:
            return dict(self._runner(**feed))
        names = [one.name for one in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed), strict=True))


class Tokenizer:
    """Reads the few rules of Hugging Face's tokenizer format that casmas writes.

    Attributes:
        ids: The id of each known word. Any other word has the id 0.
    """

    def __init__(self, path: Path) -> None:
        stored = json.loads(path.read_bytes())
        self.ids: dict[str, int] = stored["model"]["vocab"]
        self._changes = list(map(_compiled, stored["normalizer"]["normalizers"]))
        self._splits = list(map(_compiled, stored["pre_tokenizer"]["pretokenizers"]))

    def __call__(self, text: str) -> list[tuple[str, int]]:
        """Returns each token, with the position at which it starts in the normalized text."""
        for pattern, rule in self._changes:
            if pattern:
                text = pattern.sub(rule["content"].replace("\\", r"\\"), text)
            else:
                text = unicodedata.normalize("NFC", text) if rule["type"] == "NFC" else text.lower()
        pieces = [(text, 0)]
        for pattern, rule in self._splits:
            whole, pieces = pieces, []
            for piece, start in whole:
                # With a group around the pattern, every second part is a match.
                for place, part in enumerate(pattern.split(piece)):
                    if part and not (place % 2 and rule["behavior"] == "Removed"):
                        pieces.append((part, start))
                    start += len(part)
        return pieces


def padded(rows: list[Any], *shape: int, fill: int = -1) -> np.ndarray:
    """Returns lists of different lengths as an int32 array [len(rows), *shape]."""
    array = np.full([len(rows), *shape], fill, np.int32)
    for place, row in enumerate(rows):
        if len(row):
            array[place, : len(row)] = row
    return array


def places_in(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns each key's position in a sorted array, or -1."""
    places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[places] == keys, places, -1) if len(known) else places


def _compiled(rule: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    return regex.compile(f"({rule['pattern']['Regex']})") if "pattern" in rule else None, rule
