"""Runs an ONNX or a LiteRT file, and splits texts as a tokenizer.json says.

`casmas export` copies this file beside the model. It needs neither casmas nor TensorFlow.
"""

import json
import unicodedata
from collections.abc import Mapping, Sequence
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


class Pieces:
    """Splits texts as the model's pretrained encoder does, with the library `tokenizers`.

    Attributes:
        rules: The special ids around a text, and how much of it is read.
    """

    def __init__(self, path: Path) -> None:
        import tokenizers

        self.rules: dict[str, Any] = json.loads(path.read_bytes())
        loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(self.rules.pop("tokenizer")))
        # Before the library's version 1, there was nothing to compile.
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded

    def split(self, text: str) -> list[int]:
        """Returns the ids of a text's pieces, without the special ones."""
        text = text.encode()[: self.rules["most_bytes"]].decode(errors="replace")
        text = self.rules["before_text"] + (text.lower() if self.rules["lowers"] else text)
        composed = unicodedata.normalize("NFC", text)
        return list(self._tokenizer.encode(composed, add_special_tokens=False).ids)

    def sequences(self, name: str, rows: Sequence[Sequence[list[int]]]) -> dict[str, np.ndarray]:
        """Returns the inputs `name`_ids and so on. A row has the ids of one text, or of a pair.

        The sequences lie end to end. The longer text of a pair is cut first.
        """
        ids, lengths, starts = list[int](), [], []
        for first, *others in rows:
            between, second = (self.rules["between"], others[0]) if others else ([], [])
            opening, after = self.rules["opening"], self.rules["after"]
            room = self.rules["max_tokens"] - len(opening + between + after)
            first = first[: max(room // 2, room - len(second))]
            start = opening + first + between
            whole = start + second[: room - len(first)] + after
            ids += whole
            lengths.append(len(whole))
            starts.append(len(start))
        parts = {"ids": ids, "lengths": lengths, "second_starts": starts}
        return {f"{name}_{part}": np.array(values, np.int32) for part, values in parts.items()}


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
