"""Tags a text with the model in this folder. It needs neither casmas nor TensorFlow.

    pip install numpy regex cityhash onnxruntime  # For model.tflite: ai-edge-litert.
    pip install tokenizers  # If the folder has a pieces.json.
    python client.py "A text"

The client turns strings into numbers, which the runtimes cannot do. The model does the rest.
"""

import itertools
import json
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regex
from farmhash import Fingerprint64

from casmas_tf.export.portable.runtime import Pieces, Runtime, Tokenizer, padded, places_in


class Model:
    """`Model(folder)("A text")` gives the `tokens`, their `tags` and the `spans`."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        folder = Path(folder)
        self.settings = settings = json.loads((folder / "model.json").read_bytes())
        self.run = Runtime(folder / settings["files"]["model"])
        self.tokenizer = Tokenizer(folder / "tokenizer.json")
        if "features" in self.run.inputs:
            self.keys = np.load(folder / "features.npz")["keys"]
        self.pieces = Pieces(folder / "pieces.json") if "windows" in settings else None

    def __call__(self, text: str | Sequence[str]) -> dict[str, Any]:
        """A list is taken as tokens. Its spans' offsets are in the tokens joined by spaces."""
        multiwords = self.settings["multiwords"] if isinstance(text, str) else {}
        if isinstance(text, str):
            found = self.tokenizer(text)
        else:
            starts = itertools.accumulate((len(token) + 1 for token in text), initial=0)
            found, text = list(zip(text, starts, strict=False)), " ".join(text)
        # A written word such as "du" may stand for several tokens, which share its offsets.
        placed = [
            (token, start, start + len(word))
            for word, start in found
            for token in multiwords.get(self.read(word), [word])
        ]
        tokens, tags, spans = [token for token, _, _ in placed], [], list[dict[str, Any]]()
        if not tokens:
            return {"tokens": [], "tags": [], "spans": []}
        outputs = self.run(self.inputs(list(map(self.read, tokens))))
        for (_, start, end), place, confidence in zip(
            placed, outputs["tags"], outputs["confidences"], strict=True
        ):
            tags.append(tag := self.settings["tags"][place])
            label = tag[2:] if self.settings["has_spans"] else tag
            if not self.settings["has_spans"] or tag.startswith("B-"):
                spans.append(
                    {"label": label, "text": "", "start": start, "end": 0, "confidence": 1.0}
                )
            elif tag == "O":
                continue
            span = spans[-1]
            span["end"], span["text"] = end, text[span["start"] : end]
            span["confidence"] = min(span["confidence"], round(float(confidence), 4))
        return {"tokens": tokens, "tags": tags, "spans": spans}

    def read(self, token: str) -> str:
        return unicodedata.normalize("NFC", token) if self.settings["composes"] else token

    def inputs(self, tokens: list[str]) -> dict[str, np.ndarray]:
        plain = [regex.sub(r"\p{N}", "0", token.lower()) for token in tokens]
        shapes = tokens
        for pattern, mark in self.settings["shapes"]:
            shapes = [regex.sub(pattern, mark, shape) for shape in shapes]
        cuts = [
            (word[:1], word[:2], word[:3], word[-1:], word[-2:], word[-3:], word[-4:])
            for word in plain
        ]
        affixes = np.array([hashes([f"{cut}{n}" for n, cut in enumerate(own)]) for own in cuts])
        codes = [[*map(ord, token[: self.settings["characters"]] + " ")] for token in tokens]
        inputs = {
            "words": np.array([self.tokenizer.ids.get(word, 0) for word in plain]),
            "shapes": hashes(shapes),
            "affixes": affixes,
            "characters": padded(codes, self.settings["characters"] + 1),
        }
        if "features" in self.run.inputs:
            keys = feature_keys(hashes(plain), inputs["shapes"], list(affixes.T))
            inputs["features"] = places_in(self.keys, keys)
        if self.pieces:
            inputs |= self.encoder_inputs(self.pieces, tokens)
        return {name: values.astype(np.int32) for name, values in inputs.items()}

    def encoder_inputs(self, pieces: Pieces, tokens: list[str]) -> dict[str, np.ndarray]:
        """Returns the windows that a pretrained encoder reads, and where each word is in them."""
        room, overlap, most = (self.settings["windows"][k] for k in ("room", "overlap", "pieces"))
        rules, space = pieces.rules, "" if pieces.rules["before_text"] else " "
        words = [pieces.split(space + token)[:most] or [rules["unknown"]] for token in tokens]
        ids, stride = [piece for word in words for piece in word], room - overlap
        last = max(len(ids) - room, 0)
        starts = np.array([*range(0, last, stride), last])
        inputs = pieces.sequences("windows", [[ids[start : start + room]] for start in starts])

        # Where two windows overlap, a piece is read from the one in which it has more context.
        positions, counts = np.arange(len(ids)), list(map(len, words))
        windows = np.clip((positions - overlap // 2) // stride, 0, len(starts) - 1)
        places = windows * inputs["windows_lengths"][0] + len(rules["opening"])
        places += positions - starts[windows]
        owners = np.full(len(inputs["windows_ids"]), -1)
        owners[places] = np.repeat(np.arange(len(words)), counts)
        by_word = padded(np.split(places, np.cumsum(counts)[:-1]), most)
        return {**inputs, "word_pieces": by_word, "piece_words": owners}


def feature_keys(word: np.ndarray, shape: np.ndarray, affixes: list[np.ndarray]) -> np.ndarray:
    """Returns the linear model's features of each token, [tokens, features]."""

    def at(keys: np.ndarray, offset: int) -> np.ndarray:
        return np.concatenate([[0] * 3, keys, [0] * 3])[3 + offset :][: len(keys)]

    def both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first * 1_000_003 + second) % 2**41

    features = [at(keys, offset) for keys in (word, shape) for offset in range(-2, 3)]
    features += [*affixes, at(affixes[5], -1), at(affixes[5], 1), at(word, -3), at(word, 3)]
    features += [both(at(word, -1), word), both(word, at(word, 1)), both(word, shape)]
    features += [both(at(word, -2), at(word, -1)), both(at(word, 1), at(word, 2))]
    features += [both(both(at(shape, -1), shape), at(shape, 1))]
    return np.stack(features, axis=1) * 64 + np.arange(len(features))


def hashes(texts: Sequence[str]) -> np.ndarray:
    return np.array([Fingerprint64(text) % 2**31 for text in texts], np.int64)


if __name__ == "__main__":
    print(json.dumps(Model()(" ".join(sys.argv[1:]))))
