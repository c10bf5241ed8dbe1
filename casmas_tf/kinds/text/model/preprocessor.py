"""Turns texts and further columns into the `Tokens` that the members of a text model read."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.frozen_encoders import encoder_of
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.text.batching import batches_of
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.kinds.text.model.columns import ColumnFeatures
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.pretrained.reader import FrozenReader
from casmas_tf.preprocessing.readers import Reader, Tokens, WordReader
from casmas_tf.preprocessing.words import Vocabulary

_ROWS_A_CALL = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextExamples(Examples):
    """One split of a corpus that holds all splits end to end, so that one graph serves them all.

    Attributes:
        texts: The texts of each of the split's examples.
        start: The place of the split's first example in the corpus.
        tokens_at: Like `inputs`, for places in the corpus.
        fields: The further columns of the whole corpus, as `ColumnFeatures.prepare` gives them.
        encode: Runs the frozen pretrained encoder on some of the split's examples, unless it has.
    """

    texts: Sequence[tuple[str, ...]]
    start: int
    tokens_at: Callable[[tf.Tensor], Tokens]
    fields: tf.Tensor
    encode: Callable[[Iterable[int]], None] = lambda rows: None


def rows_at(corpus: tf.Tensor | np.ndarray, places: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Gathers on the CPU, where the corpus is. On a GPU, each step would first copy all of it."""
    with tf.device("CPU:0"):
        return tf.gather(corpus, places)


class TextPreprocessor(Preprocessor):
    """A batch has the first texts of all its examples, then all second texts, and so on."""

    description: TextDescription

    def __init__(self, description: TextDescription, reader: Reader) -> None:
        super().__init__(description)
        self.reader, self.columns = reader, ColumnFeatures(description)

    def prepare(self, data: TextData) -> dict[str, TextExamples]:
        texts = {split: [row.texts for row in rows] for split, rows in data.splits.items()}
        texts["train"] = data.training_texts
        corpus = [example for examples in texts.values() for example in examples]
        prepared = self.reader.prepare([text for example in corpus for text in example])
        columns, count = self.columns, self.description["texts"]
        with tf.device("CPU:0"):
            fields = tf.zeros([len(corpus), 0])
            if columns.names or columns.grids:
                written = [row.fields for rows in data.splits.values() for row in rows]
                fields = columns.prepare(written, data.pictures)

        def tokens_at(indices: tf.Tensor, start: int = 0) -> Tokens:
            places = start + tf.cast(indices, tf.int32)
            sides = count * places + tf.range(count)[:, None]
            with tf.device("CPU:0"):
                tokens = prepared(tf.reshape(sides, [-1]))
            return columns.added_to(tokens, rows_at(fields, places))

        splits, start = {}, 0
        for split, examples in texts.items():
            inputs = functools.partial(tokens_at, start=start)
            splits[split] = TextExamples(
                len(examples),
                inputs,
                texts=examples,
                start=start,
                tokens_at=tokens_at,
                fields=fields,
            )
            start += len(examples)
        return splits

    def outputs(self, task: Task, examples: TextExamples, rows: np.ndarray) -> np.ndarray:
        """Passes some examples through the task's members, in batches that suit this reader."""
        batches = batches_of(rows, examples.texts.__getitem__, _ROWS_A_CALL)
        return np.concatenate([self._batch_outputs(task, examples, batch) for batch in batches])

    def _batch_outputs(self, task: Task, examples: TextExamples, rows: Sequence[int]) -> tf.Tensor:
        combine, members, tokens_at = task.objective.combine, task.used, examples.tokens_at
        graph = task.traced(
            "outputs at places",
            lambda places: combine(members, tokens_at(places)),
            tf.TensorSpec([None], tf.int32),
        )
        return graph(tf.constant(examples.start + np.array(rows), tf.int32))

    def graph_of_texts(self, task: Task) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """Returns the graph from raw texts and compact further columns to the task's outputs."""
        combine, members = task.objective.combine, task.used
        return task.traced(
            "outputs of texts",
            lambda texts, fields: combine(
                members, self.columns.added_to(self.reader(texts), fields)
            ),
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([None, None], tf.float32),
        )

    def for_export(self, members: Sequence[Any]) -> tuple[Reader, Servable]:
        """Returns the reader of these extracted members, and all that their export must hold."""
        weights = [variable for member in members for variable in member.weights]
        return self.reader, Servable({}, weights, self.reader.resources)


def reader_of(description: TextDescription) -> Reader:
    """Returns what gives the lone network its word ids, or else a frozen encoder's states."""
    max_tokens, marked = description["max_tokens"], description["form"] == "marked"
    if record := description.get("encoder"):
        return FrozenReader(encoder_of(record), max_tokens, marked=marked)
    vocabulary = Vocabulary(
        description["words"], max_tokens=max_tokens, tokenizer=description["tokenizer"]
    )
    return WordReader(vocabulary, marked=marked)
