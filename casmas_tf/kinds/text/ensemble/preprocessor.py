"""Reads texts for an ensemble: as words, and also as a frozen encoder's tokens if it has one."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.frozen_encoders import encoder_of
from casmas_tf.backbone.model import backbone_of
from casmas_tf.cells.choice import LINEAR_TOKENS
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.text.batching import batches_of, shuffled
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.kinds.text.ensemble.network import word_networks
from casmas_tf.kinds.text.ensemble.words import Lexicon
from casmas_tf.kinds.text.linear.member import LinearMember
from casmas_tf.kinds.text.model.abilities import Amends
from casmas_tf.kinds.text.model.preprocessor import TextExamples, TextPreprocessor, rows_at
from casmas_tf.kinds.text.pretrained.pieces import EncodedCorpus, Pieces
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.preprocessing.pretrained.reader import FrozenReader
from casmas_tf.preprocessing.readers import Prepared, Reader, Tokens
from casmas_tf.preprocessing.words import tokenize

_ROWS_A_CALL = 128


class EnsembleReader(Reader):
    """Leaves words as strings, because each member looks them up in its own way.

    Attributes:
        frozen: The reader of a frozen encoder whose every layer the networks read, or None.
        backbone: The pretrained encoder that the members share, or None.
    """

    def __init__(self, description: TextDescription) -> None:
        self.backbone = backbone_of(description["backbone"]) if "backbone" in description else None
        max_tokens, marked = description["max_tokens"], description["form"] == "marked"
        super().__init__(max_tokens if marked else max(max_tokens, LINEAR_TOKENS), marked=marked)
        self._tokenizer, self.frozen = description["tokenizer"], None
        if record := description.get("encoder"):
            self.frozen = FrozenReader(encoder_of(record), max_tokens, marked=marked)
        self.resources = self.frozen.resources if self.frozen else {}

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tokenize(texts, version=self._tokenizer)

    def encode(self, tokens: Tokens) -> Tokens:
        return tokens

    def __call__(self, texts: tf.Tensor | Sequence[str]) -> Tokens:
        texts = tf.convert_to_tensor(texts, tf.string)
        if not self.frozen:
            return self.cut(texts)._replace(pieces=self.backbone and Pieces(self.backbone, texts))
        pieces = self.frozen.cut(texts)
        return _joined(self.cut(texts), pieces, self.frozen.encode(pieces))

    def prepare(self, texts: Sequence[str]) -> Prepared:
        if not self.frozen:
            with tf.device("CPU:0"):
                return self.cut(tf.constant(texts, tf.string)).at
        with tf.device("CPU:0"):
            words, pieces = (one.cut(tf.constant(texts, tf.string)) for one in (self, self.frozen))
        states = self.frozen.prepare(texts)
        return lambda indices: _joined(words.at(indices), pieces.at(indices), states(indices))


class EnsemblePreprocessor(TextPreprocessor):
    """Gives the members strings, and the `lexicon` in which networks look them up."""

    reader: EnsembleReader

    def __init__(self, description: TextDescription) -> None:
        super().__init__(description, EnsembleReader(description))
        self.lexicon = Lexicon(description)

    def load_pretrained(self) -> None:
        self.lexicon.load_table()

    def prepare(self, data: TextData) -> dict[str, TextExamples]:
        splits = super().prepare(data)
        if not self.backbone:
            return splits
        count, mean_tokens = self.description["texts"], self.description["backbone"]["mean_tokens"]
        texts = [text for split in splits.values() for example in split.texts for text in example]
        # Samples of a split are its first rows in this order, so they are encoded together.
        orders = (
            (text for row in shuffled(split.size) for text in split.texts[row])
            for split in splits.values()
        )
        corpus = EncodedCorpus(self.backbone, texts, orders, mean_tokens)
        words_at = splits["train"].tokens_at

        def tokens_at(indices: tf.Tensor, start: int = 0) -> Tokens:
            places = start + tf.cast(indices, tf.int32)
            sides = tf.reshape(count * places + tf.range(count)[:, None], [-1])
            return words_at(places)._replace(pieces=corpus.at(sides))

        def encode(examples: Sequence[tuple[str, ...]], rows: Iterable[int]) -> None:
            corpus.encode(text for row in rows for text in examples[row])

        return {
            name: dataclasses.replace(
                split,
                inputs=functools.partial(tokens_at, start=split.start),
                tokens_at=tokens_at,
                encode=functools.partial(encode, split.texts),
            )
            for name, split in splits.items()
        }

    def with_vocabularies_of(self, description: TextDescription) -> Self:
        """Returns a copy that keeps the reader and the loaded token table."""
        changed = copy.copy(self)
        changed.description, changed.lexicon = description, Lexicon(description)
        changed.lexicon.table = self.lexicon.table
        return changed

    def outputs(self, task: Task, examples: TextExamples, rows: np.ndarray) -> np.ndarray:
        """The networks' joint loop pads its texts, so examples of like length share a call."""
        if self._reads_cache(task):
            examples.encode(rows)
        order = np.argsort([max(map(len, examples.texts[row])) for row in rows], kind="stable")
        most = _ROWS_A_CALL // 4 if task.frozen_weights else _ROWS_A_CALL
        batches = batches_of(rows[order], examples.texts.__getitem__, most)
        outputs = np.concatenate([self._batch_outputs(task, examples, batch) for batch in batches])
        return outputs[np.argsort(order)].astype(float)

    def _batch_outputs(self, task: Task, examples: TextExamples, rows: Sequence[int]) -> tf.Tensor:
        """A trial has traced the graph of raw texts to time it, so a second graph is saved."""
        if self.reader.frozen or self._reads_cache(task):
            return super()._batch_outputs(task, examples, rows)
        sides = zip(*(examples.texts[row] for row in rows), strict=True)
        texts = tf.constant([text for side in sides for text in side])
        fields = rows_at(examples.fields, examples.start + np.array(rows))
        return self.graph_of_texts(task)(texts, fields)

    def _reads_cache(self, task: Task) -> bool:
        depths = (
            member.frozen_depth for member in task.used if not isinstance(member, TunedMember)
        )
        return bool(self.backbone) and len(self.backbone.layers) in depths

    def for_export(self, members: Sequence[Any]) -> tuple[Reader, Servable]:
        """`zoo.load_cell` expects a plain cell to come first. A linear path reads only words."""
        reader, networks = self.reader, word_networks(members)
        if all(isinstance(member, LinearMember | Amends) for member in members):
            reader = EnsembleReader({**self.description, "encoder": {}})
        weights = [*networks[0].encoder.extract().variables.values()] if networks else []
        weights += [variable for member in members for variable in member.weights]
        weights += [self.lexicon.table] if any(network.reads_table for network in networks) else []
        return reader, Servable({}, weights, {**reader.resources, **self.lexicon.resources})


def _joined(words: Tokens, pieces: Tokens, states: Tokens) -> Tokens:
    return words._replace(frozen=pieces._replace(states=states.values.flat_values))
