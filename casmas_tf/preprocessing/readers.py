"""From raw strings to what a model reads of each token, the same in training and in exports."""

import abc
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.data.words import CLOSING, OPENING
from casmas_tf.preprocessing.words import Vocabulary, tokenize

_OPENING, _CLOSING = re.escape(OPENING), re.escape(CLOSING)


class Tokens(NamedTuple):
    """The tokens of a batch of texts.

    Attributes:
        values: [texts, tokens] word ids, or [texts, tokens, layers, width] frozen states.
        spans: [texts, 2], the first marked token and the one after the last.
        scales: [texts, tokens], what each token's vector is multiplied by, to explain an answer.
        frozen: For an ensemble with a frozen encoder, the same texts in that encoder's tokens.
        states: In `frozen`, the encoder's states of all tokens, [tokens, layers, width].
        columns: [examples, features], for a model that reads further columns beside the texts.
        pieces: For a model whose members share a pretrained encoder, the texts as that reads them.
        pictures: [examples, places, features], for a model that sees a picture in each row.
    """

    values: tf.RaggedTensor
    spans: tf.Tensor
    scales: tf.RaggedTensor | None = None
    frozen: "Tokens | None" = None
    states: tf.Tensor | None = None
    columns: tf.Tensor | None = None
    pieces: Any = None
    pictures: tf.Tensor | None = None

    def rows(self, start: Any, end: Any = None) -> "Tokens":
        scales = None if self.scales is None else self.scales[start:end]
        return Tokens(self.values[start:end], self.spans[start:end], scales)

    def at(self, indices: tf.Tensor) -> "Tokens":
        return Tokens(tf.gather(self.values, indices), tf.gather(self.spans, indices))


Prepared = Callable[[tf.Tensor], Tokens]
"""Gives the texts at these positions of a list."""


class Reader(abc.ABC):
    """Turns strings into `Tokens`.

    Attributes:
        marked: Whether [[ and ]] mark words. Otherwise they are ordinary characters.
        resources: What an export must hold, by name.
    """

    resources: Mapping[str, Any]

    def __init__(self, max_tokens: int, *, marked: bool) -> None:
        self.max_tokens, self.marked = max_tokens, marked

    @abc.abstractmethod
    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """All tokens of each text."""

    @abc.abstractmethod
    def encode(self, tokens: Tokens) -> Tokens: ...

    def __call__(self, texts: tf.Tensor | Sequence[str]) -> Tokens:
        return self.encode(self.cut(tf.convert_to_tensor(texts, tf.string)))

    def prepare(self, texts: Sequence[str]) -> Prepared:
        """Reads a corpus, and keeps it on the CPU, where its batches are gathered."""
        with tf.device("CPU:0"):
            return self(texts).at

    def spelled(self, texts: Sequence[str]) -> list[list[str]]:
        """Returns each text's tokens as strings, after cutting."""
        tokens = self.cut(tf.constant(texts, tf.string)).values.to_list()
        return [list(map(self.spelling, row)) for row in tokens]

    def spelling(self, token: Any) -> str:
        return token.decode(errors="replace")

    def cut(self, texts: tf.Tensor) -> Tokens:
        """Cuts each text to its first tokens, or to a later window that has its marked words."""
        if not self.marked:
            tokens = self.split(texts)[:, : self.max_tokens]
            return Tokens(tokens, tf.zeros([tokens.nrows(), 2], tf.int64))

        def without(pattern: str) -> tf.RaggedTensor:
            return self.split(tf.strings.regex_replace(texts, f"(?s){pattern}", ""))

        tokens = without(f"{_OPENING}|{_CLOSING}")
        lengths = tokens.row_lengths()
        ends = without(f"{_OPENING}|{_CLOSING}.*").row_lengths()
        starts = tf.minimum(without(rf"\s*{_OPENING}.*").row_lengths(), ends - 1)
        has_mark = tf.strings.regex_full_match(texts, rf"(?s).*{_OPENING}.*\S.*{_CLOSING}.*")
        starts = tf.where(has_mark, tf.maximum(starts, 0), 0)
        ends = tf.where(has_mark, ends, lengths)
        last = tf.minimum(lengths, ends + self.max_tokens // 4)
        skipped = tf.clip_by_value(last - self.max_tokens, 0, starts)
        places = tf.ragged.range(-skipped, lengths - skipped)
        kept = tf.ragged.boolean_mask(tokens, (places >= 0) & (places < self.max_tokens))
        return Tokens(kept, tf.stack([starts, ends], axis=1) - skipped[:, None])


class WordReader(Reader):
    """Gives word ids, for vectors that are learned."""

    def __init__(self, vocabulary: Vocabulary, *, marked: bool) -> None:
        super().__init__(vocabulary.max_tokens, marked=marked)
        self.vocabulary, self.resources = vocabulary, {"vocabulary": vocabulary.table}

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tokenize(texts, version=self.vocabulary.tokenizer)

    def encode(self, tokens: Tokens) -> Tokens:
        return tokens._replace(values=self.vocabulary.lookup(tokens.values))
