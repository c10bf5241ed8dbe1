"""What the preprocessors of spans and of stories have in common."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from casmas_tf.data.token_rules import Rules
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import ReadingDescription, rules_of
from casmas_tf.models.member import Member
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.preprocessing.offsets import tokenize
from casmas_tf.preprocessing.words import numbered

_MOST_SENTENCE_TOKENS = 64

Columns = Mapping[str, tf.Tensor]
"""Tensors that have a row for each question."""


class QuestionPreprocessor(Preprocessor):
    """Tokenizes a dataset once into `Columns`, and computes the rest for each batch in `read`.

    Attributes:
        vocabulary: Maps a plain word to its place in the description's words, counting from 1.
        resources: What an export has to hold for `read`.
    """

    description: ReadingDescription

    def __init__(self, description: ReadingDescription) -> None:
        super().__init__(description)
        self.vocabulary, self.rules = numbered(description["words"], first=1), rules_of(description)
        self.resources: dict[str, Any] = {"vocabulary": self.vocabulary}

    @abc.abstractmethod
    def columns_of(self, questions: Sequence[Question]) -> Columns:
        """A column may be ragged. A batch of it is padded."""

    @abc.abstractmethod
    def read(self, columns: Columns) -> Any:
        """Computes what all members read of a batch."""

    def for_export(self, members: Sequence[Member]) -> Self:
        """Returns a preprocessor for these members that reads any text, not only a dataset's."""
        return self

    def prepare(self, data: ReadingData) -> dict[str, Examples]:
        return {split: self._examples(questions) for split, questions in data.splits.items()}

    def _examples(self, questions: Sequence[Question]) -> Examples:
        with tf.device("CPU:0"):
            columns = self.columns_of(questions)

        def padded_rows(column: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
            rows = tf.gather(column, indices)
            return rows.to_tensor() if isinstance(rows, tf.RaggedTensor) else rows

        def inputs(indices: tf.Tensor) -> Any:
            return self.read({name: padded_rows(columns[name], indices) for name in columns})

        return Examples(len(questions), inputs)


def sentence_texts(sentences: tf.Tensor, rules: Rules) -> tf.Tensor:
    """Returns the first tokens of each question, or of each sentence of a story, `joined`."""
    return joined(tokenize(sentences, rules).words[:, :_MOST_SENTENCE_TOKENS])


def joined(words: tf.RaggedTensor) -> tf.Tensor:
    """Puts tabs between the words of each row. A row without words becomes one empty word."""
    return tf.strings.reduce_join(words, axis=1, separator="\t")
