"""Labelled texts as a Task."""

import abc
import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.inputs import Inputs, LearnedVectors, MixedLayers
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export.saved_models import Servable
from casmas_tf.features.pretrained.choice import encoder_of
from casmas_tf.features.pretrained.reader import FrozenReader
from casmas_tf.features.readers import Reader, Tokens, WordReader
from casmas_tf.features.words import Vocabulary
from casmas_tf.kinds.text.batching import batches_of, shuffled
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription, output_names
from casmas_tf.kinds.text.model.columns import ColumnFeatures, WithColumns
from casmas_tf.kinds.text.model.network import PoolingModel, TextModel
from casmas_tf.kinds.text.model.objectives import Objective, objective_of
from casmas_tf.kinds.text.model.signatures import text_front_end, text_servable
from casmas_tf.kinds.text.scoring import METRICS, question_column
from casmas_tf.kinds.text.steering import HeldOut
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.task import Task
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices

_EVALUATION_BATCH = 256
_VALIDATION_SAMPLE = 3000


class TextBatch(NamedTuple):
    """The tokens of a batch, and its examples' positions in the task's concatenated splits."""

    tokens: Tokens
    places: tf.Tensor


def rows_at(corpus: tf.Tensor | np.ndarray, places: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Gathers on the CPU, where the corpus is. On a GPU, each step would first copy all of it."""
    with tf.device("CPU:0"):
        return tf.gather(corpus, places)


def _token_vectors(description: TextDescription, width: int, seed: int) -> tuple[Reader, Inputs]:
    max_tokens, marked = description["max_tokens"], description["form"] == "marked"
    if record := description.get("encoder"):
        reader = FrozenReader(encoder_of(record), max_tokens, marked=marked)
        return reader, MixedLayers(record["layers"], record["width"], width, seed)
    vocabulary = Vocabulary(
        description["words"], max_tokens=max_tokens, tokenizer=description.get("tokenizer", 1)
    )
    return WordReader(vocabulary, marked=marked), LearnedVectors(vocabulary.words, width, seed)


class BaseTextTask(Task):
    """The batches, loss and scores of a text task. A subclass builds the model."""

    description: TextDescription

    def __init__(
        self,
        description: TextDescription,
        data: TextData | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, shared, choices)
        self.objective, self.columns = objective_of(description), ColumnFeatures(description)
        self.metric = self.checkpoint_metric = METRICS[self.objective.target.metric]
        self.outputs = output_names(description)
        self.reader, self.model = self.build(derive_seed(seed, self.name))
        if data:
            self._prepare(data)
        self._outputs = tf.function(self._trace_outputs, autograph=False)

    @abc.abstractmethod
    def build(self, seed: int) -> tuple[Reader, TextModel]: ...

    def with_columns(self, model: TextModel) -> TextModel:
        """Lets a model that reads only texts also read the further columns, if there are any."""
        if not self.columns.names:
            return model
        zeros = tf.zeros([len(self.columns.names), len(self.outputs)])
        return WithColumns(model, tf.Variable(zeros, name="column_kernel"))

    def _prepare(self, data: TextData) -> None:
        """Tokenizes all splits into one array, in which each example's texts are adjacent."""
        self._pairs, self._teaching = data.splits, data.teaching
        texts = {split: [pair.texts for pair in pairs] for split, pairs in data.splits.items()}
        texts["train"] = self._texts_to_learn = data.training_texts
        self._sizes = {split: len(own) for split, own in texts.items()}
        self._starts = dict(
            zip(texts, [0, *itertools.accumulate(self._sizes.values())], strict=False)
        )
        self._tokens = self.reader.prepare(
            [t for own in texts.values() for one in own for t in one]
        )
        labels: list[str] = []
        for split, pairs in data.splits.items():  # An unlabelled example's label is not used.
            labels += [pair.label for pair in pairs]
            labels += [pairs[0].label] * (self._sizes[split] - len(pairs))
        with tf.device("CPU:0"):  # See `rows_at`.
            self._truths = self.objective.truths(labels)
            self._fields = tf.zeros([len(labels), 0])
            if self.columns.names:
                fields = [pair.fields for pairs in data.splits.values() for pair in pairs]
                self._fields = self.columns.compact(**self.columns.as_inputs(fields))
            if data.teaching:
                self._taught = tf.constant(data.teaching.answers, tf.float32)
        self._weights = None
        self._stands_for = {split: np.ones(len(pairs)) for split, pairs in data.splits.items()}
        if data.addition:
            kept = data.addition.weights
            ones = {split: np.ones(size - len(kept[split])) for split, size in self._sizes.items()}
            self._weights = np.concatenate([np.r_[ones[split], kept[split]] for split in ones])
            for split, counts in data.addition.stands_for.items():
                self._stands_for[split][len(data.splits[split]) - len(counts) :] = counts

    def size(self, split: str) -> int:
        return self._sizes[split]

    def batch(self, split: str, indices: tf.Tensor) -> TextBatch:
        return self._batch(self._starts[split] + tf.cast(indices, tf.int32))

    def _batch(self, places: tf.Tensor) -> TextBatch:
        texts = self.model.texts * places + tf.range(self.model.texts)[:, None]
        with tf.device("CPU:0"):
            tokens = self._tokens(tf.reshape(texts, [-1]))
        if self.columns.names:
            tokens = tokens._replace(columns=self.columns(rows_at(self._fields, places)))
        return TextBatch(tokens, places)

    def loss(self, batch: TextBatch, architecture: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return self.mean_loss(batch, self.model(batch.tokens, architecture, seed))

    def mean_loss(self, batch: TextBatch, outputs: tf.Tensor) -> tf.Tensor:
        """Compares the outputs with the batch's labels, and with any teacher's answers."""
        losses = self.objective.losses(rows_at(self._truths, batch.places), outputs)
        if self._weights is not None:
            losses *= rows_at(self._weights.astype(np.float32), batch.places)
        if teaching := self._teaching:
            places = batch.places - self._starts["train"]
            taught = rows_at(self._taught, places)
            share = tf.where(places < len(self._pairs["train"]), teaching.weight, 1.0)
            imitation = self.objective.imitation(taught, outputs, teaching.temperature)
            losses = (1 - share) * losses + share * imitation
        return tf.reduce_mean(losses)

    def reward_fn(self, batch: TextBatch) -> Deferred:
        outputs, truths = self.model.bind(batch.tokens), rows_at(self._truths, batch.places)
        return lambda architecture: self.objective.reward(truths, outputs(architecture))

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        outputs = self.outputs_of(split, np.arange(len(self._pairs[split])), architecture)
        return self._evaluation(self.objective, split, outputs)

    def evaluate_candidate(self, architecture: tf.Tensor | None) -> Evaluation:
        outputs = self.outputs_of("validation", np.arange(self.size("validation")), architecture)
        return self._evaluation(self._with_rule(outputs[self._sample]), "validation", outputs)

    def _evaluation(self, objective: Objective, split: str, outputs: np.ndarray) -> Evaluation:
        pairs, answers = self._pairs[split], objective.answers(tf.constant(outputs, tf.float32))
        labels, rows = [pair.label for pair in pairs], [pair.row for pair in pairs]
        questions = question_column(objective.target, pairs)
        return objective.evaluation(labels, answers.numpy(), rows, **questions)

    def calibrate(self, architecture: tf.Tensor | None) -> None:
        if self.objective.target.classes or self.objective.has_rule:
            outputs = self.outputs_of("validation", self._sample, architecture)
            self.description = self._calibrated(outputs)
            self.objective = objective_of(self.description)

    def _with_rule(self, outputs: np.ndarray) -> Objective:
        """Returns what answers as a calibrated model with these outputs for `_sample` would."""
        return (
            objective_of(self._calibrated(outputs)) if self.objective.has_rule else self.objective
        )

    def _calibrated(self, outputs: np.ndarray) -> TextDescription:
        if not np.isfinite(outputs).all():  # Scoring reports a training that has diverged.
            return self.description
        labels = [self._pairs["validation"][row].label for row in self._sample]
        found: Any = self.description | self.objective.calibration(labels, outputs)
        if self.objective.has_rule:
            targets = self.objective.targets(self.objective.truths(labels).numpy())
            weights = self._stands_for["validation"][self._sample]
            found |= objective_of(found).rule(outputs, HeldOut(targets, weights, self._shares))
        return found

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        """The validation examples that calibration, or a model search, looks at."""
        return np.sort(shuffled(self.size("validation"))[:_VALIDATION_SAMPLE])

    @functools.cached_property
    def _shares(self) -> np.ndarray | None:
        """Each class's share of the training examples. A kept row counts as all it stands for."""
        if not (target := self.objective.target).classes or self.description["form"] == "choice":
            return None
        counts = dict.fromkeys(target.classes, 1.0)
        for pair, count in zip(self._pairs["train"], self._stands_for["train"], strict=True):
            for name in target.classes_in(pair.label):
                counts[name] += count
        return np.array([*counts.values()]) / (1 + self._stands_for["train"].sum())

    def answers_of(
        self, split: str, rows: np.ndarray, architecture: tf.Tensor | None
    ) -> np.ndarray:
        """Returns the probabilities or the scores for some examples of a split."""
        outputs = tf.constant(self.outputs_of(split, rows, architecture), tf.float32)
        return self.objective.answers(outputs).numpy()

    def outputs_of(
        self, split: str, rows: np.ndarray, architecture: tf.Tensor | None = None
    ) -> np.ndarray:
        """Returns the model's outputs for some examples of a split."""
        found = []
        for batch in batches_of(rows, lambda row: self._pairs[split][row].texts, _EVALUATION_BATCH):
            # Padded to one shape, so that the function is traced only once.
            places = np.resize(self._starts[split] + np.array(batch, np.int32), _EVALUATION_BATCH)
            found.append(self._outputs(tf.constant(places), tf.constant(len(batch)), architecture))
        return np.concatenate(found)

    def _trace_outputs(
        self, places: tf.Tensor, count: tf.Tensor, architecture: tf.Tensor | None
    ) -> tf.Tensor:
        return self.model(self._batch(places[:count]).tokens, architecture)

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        return text_servable(
            self.model.extract(architecture), self.reader, self.objective, self.columns
        )

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self.model.own_variables


class TextTask(BaseTextTask):
    """Token vectors, a bidirectional encoder on the shared weights, pooling and a head."""

    def build(self, seed: int) -> tuple[Reader, TextModel]:
        texts, width = self.description["texts"], int(self.choices["input_size"])
        reader, self.inputs = _token_vectors(self.description, width, seed)
        separate = self.choices["separate_encoders"] and texts > 1
        names = ["encoder", "second_encoder"] if separate else ["encoder"]
        encoders = [self.shared.encoder(name, input_size=width) for name in names]
        self.encoder = encoders[0]
        model = PoolingModel(
            encoders,
            self.inputs,
            texts=texts,
            outputs=len(self.outputs),
            marked=reader.marked,
            dropout=float(self.choices["dropout"]),
            seed=seed,
        )
        return reader, self.with_columns(model)

    def front_end(self) -> Servable:
        return text_front_end(self.inputs, self.reader)

    @property
    def own_axes(self) -> dict[str, Axes]:
        head: dict[str, Axes] = {
            "head_kernel": (Role.READS, self.outputs),
            "head_bias": (self.outputs,),
        }
        if self.columns.names:
            head["column_kernel"] = (self.columns.names, self.outputs)
        return {**self.inputs.axes, **head}
