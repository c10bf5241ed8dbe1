"""Answers texts with the model in this folder. It needs neither casmas nor TensorFlow.

    pip install numpy regex cityhash onnxruntime  # For model.tflite: ai-edge-litert.
    pip install tokenizers  # If the folder has a pieces.json.
    python client.py "A text" ["A second text, or each alternative of a choice" ...]

The client turns strings into numbers, which the runtimes cannot do. The model does the rest.
"""

import json
import math
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import regex
from farmhash import Fingerprint64

from casmas_tf.export.portable.runtime import Pieces, Runtime, Tokenizer, padded, places_in

HASHES = 2**36
# A feature's key is 4 * hash + group. Each group's values are scaled to the length 1, except those
# of group 3: its keys only give the idf of a pair's words.


class Model:
    """`Model(folder)("A text")` gives a `label` and its `probabilities`, or a `score`."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        folder = Path(folder)
        self.settings = settings = json.loads((folder / "model.json").read_bytes())
        self.run = Runtime(folder / settings["files"]["model"])
        self.tokenizer = Tokenizer(folder / "tokenizer.json")
        self.ids = {name: dict(zip(own, count())) for name, own in settings["lists"].items()}
        self.reads_features = not {"feature_columns", "sketch"}.isdisjoint(self.run.inputs)
        if self.reads_features:
            self.features = dict(np.load(folder / "features.npz"))
        pieces = folder / "pieces.json"
        self.pieces = Pieces(pieces) if pieces.exists() else None

    def __call__(
        self, *texts: str, numbers: Sequence[float] = (), categories: Sequence[str] = ()
    ) -> dict[str, Any]:
        """`numbers` and `categories` are the further columns, if the model reads any."""
        answer, classes = self.answer(texts, numbers, categories), self.settings["classes"]
        if not classes:
            return {"score": float(answer)}
        label = classes[(answer / np.float32(self.settings["thresholds"] or 1)).argmax()]
        if separator := self.settings["separator"]:
            label = separator.join(np.array(classes)[answer >= self.settings["thresholds"]])
        return {"label": label, "probabilities": dict(zip(classes, answer.tolist(), strict=True))}

    def answer(
        self, texts: Sequence[str], numbers: Sequence[float], categories: Sequence[str]
    ) -> Any:
        """Returns the probability of each class, or the score."""
        known = self.settings["categories"]
        wanted = self.settings["texts"], len(self.settings["numeric_columns"]), len(known)
        if (len(texts), len(numbers), len(categories)) != wanted:
            raise ValueError(
                "The model needs {} texts, {} numbers and {} categories.".format(*wanted)
            )
        inputs = self.encoder_inputs(self.pieces, texts) if self.pieces else {}
        # A choice has a pair for each alternative. All first texts come before all second texts.
        texts = [*[texts[0]] * max(len(texts) - 1, 1), *texts[1:]]
        words, marked = zip(*map(self.read, texts), strict=True)
        if self.settings["composes"]:
            categories = [unicodedata.normalize("NFC", value) for value in categories]
        codes = [
            own.index(one) if (one := value.strip().lower()) in own else -1
            for value, own in zip(categories, known, strict=True)
        ]
        inputs["columns"] = np.array([[*numbers, *codes]], np.float32)
        if "lengths" in self.run.inputs:
            inputs |= self.network_inputs(
                [own[: self.settings["max_tokens"]] for own in words], marked
            )
        if self.reads_features:
            inputs |= self.linear_inputs(words)
        return self.run(inputs)["answer"][0]

    def read(self, text: str) -> tuple[list[str], range]:
        """Returns a text's words, and the positions of those between [[ and ]] if they count."""
        most, is_marked = self.settings["read_tokens"], self.settings["marked"]

        def without(pattern: str) -> list[str]:
            return [word for word, _ in self.tokenizer(regex.sub(f"(?s){pattern}", "", text))]

        words = without(r"\[\[|\]\]" if is_marked else "^")
        if not is_marked or not regex.search(r"(?sa)\[\[.*\S.*\]\]", text):
            return words[:most], range(most)
        end = len(without(r"\[\[|\]\].*"))
        start = max(min(len(without(r"\s*\[\[.*")), end - 1), 0)
        skipped = min(max(min(len(words), end + most // 4) - most, 0), start)
        return words[skipped : skipped + most], range(start - skipped, end - skipped)

    def encoder_inputs(self, pieces: Pieces, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns what a pretrained encoder reads: each text alone, and each pair together."""
        ids = list(map(pieces.split, texts))
        alone = pieces.sequences("texts", [[own] for own in ids])
        return alone | pieces.sequences("pairs", [[ids[0], other] for other in ids[1:]])

    def network_inputs(
        self, texts: list[list[str]], marked: Sequence[range]
    ) -> dict[str, np.ndarray]:
        """Returns [texts, steps, parts] for each kind of part of a word, with -1 as padding."""
        steps, inputs = max(1, *map(len, texts)), {}
        for name in self.settings["parts"]:
            parts = [[list(self.parts(name, word)) for word in own] for own in texts]
            width = max([1, *(len(one) for own in parts for one in own)])
            inputs[name] = padded([padded(own, width) for own in parts], steps, width)
        partners = [set(own) for own in texts[len(texts) // 2 :] + texts[: len(texts) // 2]]
        stems = [{word[:4] for word in own} for own in partners]
        matches = [
            [(word in partners[row], word[:4] in stems[row]) for word in own]
            for row, own in enumerate(texts)
        ]
        marks = [
            [step in span for step in range(len(own))]
            for own, span in zip(texts, marked, strict=True)
        ]
        return inputs | {
            "lengths": np.array(list(map(len, texts)), np.int32),
            "matches": padded(matches, steps, 2, fill=0),
            "marks": padded(marks, steps, fill=0),
        }

    def parts(self, name: str, word: str) -> Iterator[int]:
        if name == "ngrams":
            yield from (Fingerprint64(one) % (2**31 - 1) for one in ngrams(word, (3, 4)))
        elif name.startswith("hashed_words_"):
            yield Fingerprint64(word) % int(name.removeprefix("hashed_words_"))
        elif not name.endswith("subwords"):
            yield (self.tokenizer.ids if name == "words" else self.ids[name]).get(word, 0)
        else:  # Up to six times, the longest known subword. A byte that begins none is skipped.
            rules = self.settings.get("table_splitting", {}) if name == "table_subwords" else {}
            if rules.get("strips_accents"):
                letters = unicodedata.normalize("NFD", word)
                word = "".join(one for one in letters if unicodedata.category(one) != "Mn")
            rest, known = f" {word}".encode()[:64], self.ids[name]
            for _ in range(6):
                sizes = range(min(len(rest), rules.get("longest", 16)), 0, -1)
                starts = (rest[:size].decode(errors="surrogateescape") for size in sizes)
                piece = next((one for one in starts if one in known), "")
                yield from [known[piece]] if piece else []
                rest = rest[len(piece.encode(errors="surrogateescape")) or 1 :]

    def linear_inputs(self, texts: Sequence[list[str]]) -> dict[str, np.ndarray]:
        """Returns the entries of a sparse matrix, with a row for the text or for each pair.

        A model that has taken later rows also reads the "sketch", with all items in a few buckets.
        """
        half, entries, buckets = len(texts) // 2, [(0, 0, 0.0)], self.settings["buckets"]
        sketch = np.zeros([max(half, 1), buckets], np.float32)
        pairs = [self.compared(*two) for two in zip(texts[:half], texts[half:], strict=False)]
        for row, (counts, _) in enumerate(pairs or [(self.items(texts[0]), [])]):
            keys = np.array(list(counts), np.int64)
            frequencies = 1 + np.log(list(counts.values()))
            signed = frequencies * (1 - 2 * (keys // 4 // buckets % 2))
            lengths = np.sqrt(np.bincount(keys % 4, frequencies**2))[keys % 4]
            np.add.at(sketch[row], keys // 4 % buckets, signed / lengths)
            # Columns come in two blocks. The second is that of a model that reads an earlier task.
            first, idf = places_in(self.features["keys"], keys), self.features["idf"]
            second = places_in(self.features["further_keys"], keys)
            for columns, values, offset in (
                (first, frequencies * np.where(first < 0, 0, idf[first]), 0),
                (second, frequencies, len(idf)),
            ):
                lengths = np.sqrt(np.bincount(keys % 4, values**2))[keys % 4]
                entries += [
                    (row, offset + columns[at], values[at] / lengths[at])
                    for at in np.flatnonzero((columns >= 0) & (values > 0))
                ]
        rows, places, scaled = zip(*entries, strict=True)
        return {
            "sketch": sketch,
            "feature_rows": np.array(rows, np.int32),
            "feature_columns": np.array(places, np.int32),
            "feature_values": np.array(scaled, np.float32),
            "figures": np.array([figures for _, figures in pairs], np.float32),
        }

    def items(self, words: list[str]) -> Counter[int]:
        """Counts a text's words and bigrams, and in another group its character n-grams."""
        counts = Counter(4 * key for key in hashes([*words, *bigrams(words)]))
        for at, word in enumerate(words):
            is_unspaced = regex.fullmatch(self.settings["unspaced"], word)
            run = "".join(words[max(at - 2, 0) : at + 1]) if is_unspaced else word
            counts.update(4 * key + 1 for key in hashes(ngrams(run, (2, 3, 4, 5))))
        return counts

    def compared(self, first: list[str], second: list[str]) -> tuple[Counter[int], list[float]]:
        """Returns a pair's words and bigrams by which texts have them, and how much they share."""
        # The rows are for both texts, the first alone and the second alone. The columns count
        # words, stems and bigrams, and sum the words' idf.
        counts, sums = Counter[int](), np.zeros([3, 4])
        views = [(words, [word[:4] for word in words], bigrams(words)) for words in (first, second)]
        for view, both in enumerate(zip(*views, strict=True)):
            ours, theirs = (set(hashes(items)) for items in both)
            for side, keys in enumerate((ours & theirs, ours - theirs, theirs - ours)):
                sums[side, view] = len(keys)
                counts.update(4 * (3 * key + side) + view // 2 for key in keys if view != 1)
                if view == 0:
                    places = places_in(self.features["keys"], 4 * np.array([*keys], np.int64) + 3)
                    idf = np.where(
                        places < 0, self.settings["rarest"], self.features["idf"][places]
                    )
                    sums[side, 3] = idf.sum()
        shares = [
            a / (a + b) if a else 0.0
            for rest in sums[1:]
            for a, b in zip(sums[0], rest, strict=True)
        ]
        return counts, [*map(math.log1p, [len(first), len(second), *sums[0, :3]]), *shares]


def hashes(items: Sequence[str]) -> list[int]:
    return [Fingerprint64(item) % HASHES for item in items]


def bigrams(words: Sequence[str]) -> list[str]:
    return [f"{before} {word}" for before, word in zip(["", *words], words, strict=False)]


def ngrams(word: str, widths: Sequence[int]) -> list[str]:
    word = f" {word[:64]} "
    return [word[at : at + width] for width in widths for at in range(len(word) - width + 1)]


if __name__ == "__main__":
    try:
        print(json.dumps(Model()(*sys.argv[1:])))
    except ValueError as error:
        sys.exit(str(error))
