"""How much each word adds to an answer's evidence, found by asking the export without words."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from casmas_tf.data.words import CLOSING, OPENING, words_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.text.analysis.attribution import explanation
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.description import described

_ROWS, _ROWS_OF_AN_ENCODER, _MOST_ORDERS = 2000, 300, 16
_TINY, _FLOAT32_STEP = 1e-38, 3e-8
_BRACKETS = re.compile(f"({re.escape(OPENING)}|{re.escape(CLOSING)})")


class Remover:
    """Explains a model that reads n-grams, where a word has no vector that could be scaled.

    The methods are those of `Attributor`, with s_i as the probability that word i is kept, and F as
    the expected evidence. A word's integrated gradient is then its Shapley value (Owen 1972). It is
    estimated by adding the words in random orders, so the values always add up to F(1) - F(0).
    """

    def __init__(self, model: ExportedModel) -> None:
        self._answerer, self._description = Answerer(model), described(model)
        self._has_encoder = "backbone" in self._description

    def __call__(self, question: Question, answer: int) -> dict[str, Any]:
        """`answer` is the place of the class to account for."""
        split = [self._split(text) for text in question.texts]
        words = [[word for word in own if word not in (OPENING, CLOSING)] for own in split]
        size, generator = sum(map(len, words)), np.random.default_rng(0)
        rows = _ROWS_OF_AN_ENCODER if self._has_encoder else _ROWS
        count = int(np.clip(rows // max(2 * size, 1), 1, _MOST_ORDERS))
        ranks = [generator.permutation(size) for _ in range(count)]
        ranks += [size - 1 - own for own in ranks]  # An order and its reverse cancel much noise.

        evidence = functools.partial(self._evidence, split, question, answer)
        without = evidence(~np.eye(size, dtype=bool))
        paths = [evidence(own < np.arange(size + 1)[:, None]) for own in ranks]
        gains = [np.diff(path)[own] for path, own in zip(paths, ranks, strict=True)]
        blank, whole = paths[0][[0, -1]].tolist()
        values = {"occlusion": (whole - without).tolist(), "gradients": np.mean(gains, 0).tolist()}
        return explanation(
            whole, blank, [[word.lower() for word in text] for text in words], values
        )

    def _split(self, text: str) -> list[str]:
        """Returns a text's words, with any brackets that mark some as tokens between them."""
        pieces = _BRACKETS.split(text) if self._description["form"] == "marked" else [text]
        version = self._description["tokenizer"]
        return [
            word
            for number, piece in enumerate(pieces)
            for word in ([piece] if number % 2 else words_of(piece, version, lower=False))
        ]

    def _evidence(
        self, split: Sequence[Sequence[str]], question: Question, answer: int, kept: np.ndarray
    ) -> np.ndarray:
        """Returns the evidence for each row of `kept`, which has a flag for each word."""
        # A pretrained encoder may have other pieces for a word that follows a space.
        texts = question.texts if self._has_encoder else [""] * len(split)
        sides = [(own, _gaps(text, own)) for text, own in zip(texts, split, strict=True)]
        rows = (tuple(_joined(*side, flags) for side in sides) for flags in map(iter, kept))
        found = list(self._answerer.outputs(Question(row, question.fields) for row in rows))
        outputs = np.concatenate(found).astype(float) if found else np.zeros(0)
        if outputs.ndim == 1:
            return outputs
        others = (
            1 - outputs[:, answer] + _FLOAT32_STEP
            if "separator" in self._description
            else np.delete(outputs + _TINY, answer, axis=1).sum(axis=1)
        )
        return np.log((outputs[:, answer] + _TINY) / others)


def _gaps(text: str, words: Sequence[str]) -> list[str]:
    """Returns what stands before each word: nothing if the text has it so, and otherwise a space.

    >>> _gaps("So, 猫が", ["So", ",", "猫", "が"])
    ['', '', ' ', '']
    """
    text, gaps = unicodedata.normalize("NFKC", text).replace("\u2019", "'"), []
    for word in words:
        before, found, after = text.partition(unicodedata.normalize("NFKC", word))
        gaps.append("" if found and not before else " ")
        text = after if found else text
    return gaps


def _joined(words: Sequence[str], gaps: Sequence[str], flags: Iterator[bool]) -> str:
    """Takes a flag for each word, and leaves a space where words are left out."""
    parts = (
        gap + word if word in (OPENING, CLOSING) or next(flags) else " "
        for gap, word in zip(gaps, words, strict=True)
    )
    return " ".join(filter(None, "".join(parts).split(" ")))
