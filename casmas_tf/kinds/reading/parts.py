"""What the two forms of reading have in common: their members, and the work around them."""

import abc
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from casmas_tf.cells.axes import Axes
from casmas_tf.cells.encoders import Deferred, Encoder
from casmas_tf.cells.products import multiply
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.description import ReadingDescription, rules_of
from casmas_tf.spaces.model_spec import Choices

MOST_QUESTION_TOKENS = 64

Batch = Mapping[str, tf.Tensor]
StatesOf = Callable[[tf.Tensor], tf.Tensor]
"""Maps texts with tabs between their words to a frozen encoder's states of all words in a row."""


class Part(abc.ABC):
    """A member of an ensemble. Its outputs are [questions, outputs], and add up over members.

    Attributes:
        encoder: Its recurrent encoder, if it has one. `variables` does not include those weights.
        architecture: Its own cell. Without one, each call supplies a cell.
        axes: What the axes of those variables run over that depend on the task or on the encoder.
    """

    def __init__(self, seed: int, encoder: Encoder | None = None) -> None:
        self.encoder, self._seed = encoder, seed
        self.architecture: tf.Tensor | None = None
        self.variables: dict[str, tf.Variable] = {}
        self.axes: dict[str, Axes] = {}

    @abc.abstractmethod
    def bind(self, read: Any, seed: tf.Tensor | None = None) -> Deferred:
        """Does the work that all architectures share, on what `Form.read` returned."""

    @property
    def all_variables(self) -> dict[str, tf.Variable]:
        return {**(self.encoder.variables if self.encoder else {}), **self.variables}

    def cell(self, given: tf.Tensor | None) -> tf.Tensor | None:
        return given if self.architecture is None else self.architecture

    def extract(self, architecture: tf.Tensor | None) -> Self:
        """Returns an equal part in standard ops."""
        plain = copy.copy(self)
        plain.encoder = self.encoder and self.encoder.extract(self.cell(architecture))
        return plain

    def add(self, name: str, shape: list[int], limit: float | None = None) -> None:
        """By default, the variable starts as a kernel that keeps the variance of its input."""
        limit = math.sqrt(3 / shape[0]) if limit is None else limit
        self.variables[name] = uniform_variable(name, shape, limit, self._seed)

    def add_dense(self, name: str, inputs: int, outputs: int) -> None:
        self.add(f"{name}_kernel", [inputs, outputs])
        self.add(f"{name}_bias", [outputs], 0.0)

    def dense(self, name: str, *inputs: tf.Tensor) -> tf.Tensor:
        products = multiply(tf.concat(inputs, axis=1), self.variables[f"{name}_kernel"])
        return tf.nn.bias_add(products, self.variables[f"{name}_bias"])

    def rows(self, name: str, keys: tf.Tensor) -> tf.Tensor:
        """Looks hashes up in a table."""
        return tf.gather(self.variables[name], keys % self.variables[name].shape[0])


Members = Sequence[tuple[Part, float]]


def outputs_of(members: Members, read: Any, architecture: tf.Tensor | None) -> tf.Tensor:
    return tf.add_n([weight * part.bind(read)(architecture) for part, weight in members])


class Form(abc.ABC):
    """How questions become tensors, and outputs become answers.

    Attributes:
        vocabulary: Maps a plain word to its place in the description's words, counting from 1.
    """

    def __init__(self, description: ReadingDescription) -> None:
        self.description, words = description, description["words"]
        rows = tf.lookup.KeyValueTensorInitializer(words, tf.range(1, len(words) + 1))
        self.vocabulary, self.rules = tf.lookup.StaticHashTable(rows, 0), rules_of(description)

    @abc.abstractmethod
    def examples(self, questions: Sequence[Question]) -> Batch:
        """Returns what training needs, with a row for each question. A tensor may be ragged."""

    def texts_to_encode(self, questions: Sequence[Question]) -> list[str]:
        """Returns every text whose frozen states it takes to answer these questions."""
        return []

    @abc.abstractmethod
    def read(self, batch: Batch, states_of: StatesOf | None) -> Any:
        """Computes what all members read of a batch."""

    @abc.abstractmethod
    def losses(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Returns each question's cross-entropy."""

    @abc.abstractmethod
    def rewards(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Returns each question's score from 0 to 1, as far as the graph can compute it."""

    @abc.abstractmethod
    def texts(self, outputs: tf.Tensor, batch: Batch, asked: Sequence[Question]) -> list[str]:
        """Returns the answers that the outputs for some `examples` stand for."""

    @abc.abstractmethod
    def answers(
        self,
        outputs_for: Callable[[Batch], tf.Tensor],
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """Answers raw strings, as an export does. `entities` is padded with empty strings."""

    @abc.abstractmethod
    def linear(self, choices: Choices) -> Part: ...

    @abc.abstractmethod
    def network(self, choices: Choices, encoder: Encoder, seed: int) -> Part: ...


def joined(words: tf.RaggedTensor) -> tf.Tensor:
    """Puts tabs between the words of each row. A row without words becomes one empty word."""
    return tf.strings.reduce_join(words, axis=1, separator="\t")
