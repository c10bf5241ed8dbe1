"""How much each word adds to an answer's evidence, found by asking the export without words."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from casmas_tf.data.words import CLOSING, OPENING, words_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.text.analysis.attribution import explanation
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.fields import Fields
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.description import described

_ROWS, _MOST_ORDERS = 2000, 16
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

    def __call__(self, question: Question, answer: int) -> dict[str, Any]:
        """`answer` is the place of the class to account for."""
        split = [self._split(text) for text in question.texts]
        words = [[word for word in own if word not in (OPENING, CLOSING)] for own in split]
        size, generator = sum(map(len, words)), np.random.default_rng(0)
        count = int(np.clip(_ROWS // max(2 * size, 1), 1, _MOST_ORDERS))
        ranks = [generator.permutation(size) for _ in range(count)]
        ranks += [size - 1 - own for own in ranks]  # An order and its reverse cancel much noise.

        evidence = functools.partial(self._evidence, split, question.fields, answer)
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
        self, split: Sequence[Sequence[str]], fields: Fields, answer: int, kept: np.ndarray
    ) -> np.ndarray:
        """Returns the evidence for each row of `kept`, which has a flag for each word."""
        rows = (
            tuple(
                " ".join(w for w in own if w in (OPENING, CLOSING) or next(flags)) for own in split
            )
            for flags in map(iter, kept)
        )
        found = list(self._answerer.outputs(Question(texts, fields) for texts in rows))
        outputs = np.concatenate(found).astype(float) if found else np.zeros(0)
        if outputs.ndim == 1:
            return outputs
        others = (
            1 - outputs[:, answer] + _FLOAT32_STEP
            if "separator" in self._description
            else np.delete(outputs + _TINY, answer, axis=1).sum(axis=1)
        )
        return np.log((outputs[:, answer] + _TINY) / others)
