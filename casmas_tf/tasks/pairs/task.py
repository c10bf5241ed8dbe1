"""Sentence-pair classification as a Task."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.labels import label_key
from casmas_tf.data.pair_task import PairData
from casmas_tf.export.saved_models import Servable
from casmas_tf.features.words import Vocabulary
from casmas_tf.metrics.evaluation import Evaluation, evaluate_labels
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import ModelSettings
from casmas_tf.tasks.pairs.model import PairModel
from casmas_tf.tasks.pairs.serving import pair_servable
from casmas_tf.tasks.task import Task

_EVALUATION_BATCH = 256


class PairBatch(NamedTuple):
    first: tf.RaggedTensor
    second: tf.RaggedTensor
    classes: tf.Tensor


def describe_pairs(data: PairData, settings: ModelSettings) -> dict[str, Any]:
    """Fixes the words and classes, and records how the files were read and split."""
    vocabulary = Vocabulary.learn(
        [text for pair in data.splits["train"] for text in (pair.first, pair.second)],
        size=settings.vocabulary_size,
        max_tokens=settings.max_tokens,
    )
    return {
        "kind": "pairs",
        "task": data.source.name,
        "synthetic": data.source.synthetic,
        "classes": list(data.classes),
        "max_tokens": settings.max_tokens,
        "columns": dataclasses.asdict(data.files["train"].columns),
        "data": data.fingerprint,
        "splitting": settings.splitting,
        "words": list(vocabulary.words),
    }


class PairTask(Task):
    metric = checkpoint_metric = "accuracy"

    def __init__(
        self,
        description: Mapping[str, Any],
        data: PairData | None,
        shared: SharedWeights,
        settings: ModelSettings,
        *,
        seed: int,
    ) -> None:
        self.name, self.description, self.shared = description["task"], description, shared
        self.classes = description["classes"]
        self.vocabulary = Vocabulary(description["words"], max_tokens=description["max_tokens"])
        names = ["encoder", "second_encoder"] if settings.separate_encoders else ["encoder"]
        self.model = PairModel(
            [shared.encoder(name, input_size=settings.units) for name in names],
            vocabulary_size=len(self.vocabulary),
            classes=len(self.classes),
            dropout=settings.dropout,
            seed=derive_seed(seed, self.name),
        )
        self.encoder = self.model.encoders[0]
        index = {label: number for number, label in enumerate(self.classes)}
        self._pairs = data.splits if data else {}
        self._splits = {
            split: PairBatch(
                self.vocabulary([pair.first for pair in pairs]),
                self.vocabulary([pair.second for pair in pairs]),
                tf.constant([index[pair.label] for pair in pairs]),
            )
            for split, pairs in self._pairs.items()
        }
        self._probabilities = tf.function(self._trace_probabilities, autograph=False)

    def size(self, split: str) -> int:
        return len(self._pairs[split])

    def batch(self, split: str, indices: tf.Tensor) -> PairBatch:
        return PairBatch(*(tf.gather(column, indices) for column in self._splits[split]))

    def loss(self, batch: PairBatch, architecture: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        logits = self.model.logits(batch.first, batch.second, architecture, seed)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch.classes, logits))

    def reward(self, batch: PairBatch, architecture: tf.Tensor | None) -> tf.Tensor:
        logits = self.model.logits(batch.first, batch.second, architecture)
        correct = tf.equal(tf.argmax(logits, axis=1, output_type=tf.int32), batch.classes)
        return tf.reduce_mean(tf.cast(correct, tf.float32))

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        probabilities = np.concatenate(
            [
                self._probabilities(self._splits[split], tf.constant(start), architecture)
                for start in range(0, self.size(split), _EVALUATION_BATCH)
            ]
        )
        pairs = self._pairs[split]
        return evaluate_labels(
            [pair.label for pair in pairs],
            [self.classes[index] for index in probabilities.argmax(axis=1)],
            row=[pair.row for pair in pairs],
            probabilities=probabilities.tolist(),
        )

    def _trace_probabilities(
        self, examples: PairBatch, start: tf.Tensor, architecture: tf.Tensor | None
    ) -> tf.Tensor:
        indices = tf.range(start, tf.minimum(start + _EVALUATION_BATCH, tf.size(examples.classes)))
        first, second = tf.gather(examples.first, indices), tf.gather(examples.second, indices)
        return tf.nn.softmax(self.model.logits(first, second, architecture))

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        return pair_servable(self.model.extract(architecture), self.vocabulary, self.classes)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self.model.own_variables

    @property
    def own_axes(self) -> dict[str, Axes]:
        classes = [label_key(label) for label in self.classes]
        return {
            "word_vectors": (["", *self.vocabulary.words], Role.FIXED),
            "head_kernel": (Role.READS, classes),
            "head_bias": (classes,),
        }
