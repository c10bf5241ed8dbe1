"""Tagging as a `Task`: one network on the shared weights, or an ensemble of a model search."""

import copy
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import special

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.choice import LINEAR
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.spec import CellSpec
from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.tagging import scoring, space
from casmas_tf.kinds.tagging.data.formats import Sentence
from casmas_tf.kinds.tagging.data.schemes import OUTSIDE
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model.parts import LinearChain, Network, Part
from casmas_tf.kinds.tagging.model.tagger import best_tags, outputs_of, tagger_servable
from casmas_tf.kinds.tagging.model.words import Words
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.search.racing import Race
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices, Member
from casmas_tf.training.ensemble_task import EnsembleTask, unused_weights
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import steps_per_epoch, weight_step
from casmas_tf.training.task import Task

_SAMPLES, _TIMINGS, _FEWEST_VECTORS = 6, 20, 64
_LINEAR_EPOCHS, _LINEAR_STEPS, _LINEAR_RATE, _COUNTED_SENTENCES = 8, 200, 0.02, 50_000
_FLAT = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)]


class TaggedBatch(NamedTuple):
    """The tokens and the tags of all sentences in a row, and each sentence's length."""

    tokens: tf.Tensor
    lengths: tf.Tensor
    tags: tf.Tensor


class _Tagging(Task):
    """What both tasks do with their `_used` members, each of which has a weight."""

    description: TaggingDescription
    _used: Sequence[tuple[Part, float]]

    def __init__(
        self,
        description: TaggingDescription,
        data: TaggingData | None,
        shared: SharedWeights,
        choices: Choices,
    ) -> None:
        super().__init__(description, shared, choices)
        self.metric = self.checkpoint_metric = scoring.METRICS[description["metric"]]
        self._sentences = data.splits if data else {}
        words, places = description["words"], {n: at for at, n in enumerate(description["tags"])}
        rows = tf.lookup.KeyValueTensorInitializer(words, tf.range(1, len(words) + 1))
        self._vocabulary = tf.lookup.StaticHashTable(rows, 0)
        with tf.device("CPU:0"):
            self._splits = {split: _as_batch(own, places) for split, own in self._sentences.items()}
            self._ends = {split: tf.cumsum(own.lengths) for split, own in self._splits.items()}
        self._best_tags = tf.function(
            lambda outputs, lengths: best_tags(outputs, lengths, description),
            input_signature=[tf.TensorSpec([None, len(places)]), _FLAT[1]],
            autograph=False,
        )

    def size(self, split: str) -> int:
        return len(self._sentences[split])

    def batch(self, split: str, indices: tf.Tensor) -> TaggedBatch:
        tokens, lengths, tags = self._splits[split]
        lengths, ends = tf.gather(lengths, indices), tf.gather(self._ends[split], indices)
        places = tf.ragged.range(ends - lengths, ends).values
        return TaggedBatch(tf.gather(tokens, places), lengths, tf.gather(tags, places))

    def loss(
        self, batch: TaggedBatch, architecture: tf.Tensor | None, seed: tf.Tensor
    ) -> tf.Tensor:
        ((part, _),) = self._used
        scores = part.bind(Words(batch.tokens, batch.lengths), seed)(architecture)
        return part.loss(scores, batch.lengths, batch.tags)

    def reward_fn(self, batch: TaggedBatch) -> Callable[[tf.Tensor | None], tf.Tensor]:
        """The F1 of the tokens that lie in spans stands in for the span F1."""
        ((part, _),) = self._used
        scores_of = part.bind(Words(batch.tokens, batch.lengths))
        has_spans, names = self.description["has_spans"], self.description["tags"]
        counted = tf.constant([not has_spans or name != OUTSIDE for name in names], tf.float32)

        def reward(architecture: tf.Tensor | None) -> tf.Tensor:
            outputs = part.log_probabilities(scores_of(architecture), batch.lengths)
            tags = tf.argmax(outputs, axis=1, output_type=tf.int32)
            true, found = tf.gather(counted, batch.tags), tf.gather(counted, tags)
            correct = tf.reduce_sum(tf.where(tags == batch.tags, true, 0.0))
            return tf.math.divide_no_nan(2 * correct, tf.reduce_sum(true + found))

        return reward

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        sentences = self._sentences[split]
        outputs = self._outputs(sentences, architecture)
        found = scoring.evaluation_of(
            sentences, self._tags(sentences, outputs), self.description["has_spans"]
        )
        if not np.isfinite(outputs).all():
            found.scores[self.metric.name] = np.nan
        return found

    def samples(self, architecture: tf.Tensor | None) -> list[dict[str, Any]]:
        test = self._sentences["test"]
        shown = test[:: max(len(test) // _SAMPLES, 1)][:_SAMPLES]
        found = self._tags(shown, self._outputs(shown, architecture))
        return [
            {"tokens": list(one.tokens), "tags": list(one.tags), "predicted": predicted}
            for one, predicted in zip(shown, found, strict=True)
        ]

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        plain = [(part.extract(architecture), weight) for part, weight in self._used]
        return tagger_servable(plain, self.description, self._vocabulary)

    def _use(self, members: Sequence[tuple[Part, float]]) -> None:
        self._used = used = [(part, weight) for part, weight in members if weight]
        self._answer = tf.function(
            lambda tokens, lengths, cell: outputs_of(used, Words(tokens, lengths), cell),
            autograph=False,
        )

    def _outputs(self, sentences: Sequence[Sentence], architecture: tf.Tensor | None) -> np.ndarray:
        """Returns the outputs of all sentences in a row, [tokens, tags]."""
        cell = None if architecture is None else tf.TensorSpec.from_tensor(architecture)
        answer, found = self._answer.get_concrete_function(*_FLAT, cell), dict[int, np.ndarray]()
        for rows in batches_by_length([len(one.tokens) for one in sentences]):
            tokens, lengths, _ = _as_batch([sentences[row] for row in rows], {})
            outputs = answer(tokens, lengths, architecture).numpy()
            found |= dict(zip(rows, np.split(outputs, np.cumsum(lengths)[:-1]), strict=True))
        return np.concatenate([found[row] for row in range(len(sentences))])

    def _tags(self, sentences: Sequence[Sentence], outputs: np.ndarray) -> list[list[str]]:
        lengths, names = [len(one.tokens) for one in sentences], self.description["tags"]
        own, found = np.split(outputs.astype(np.float32), np.cumsum(lengths)[:-1]), dict[int, Any]()
        for rows in batches_by_length(lengths):
            sizes = [lengths[row] for row in rows]
            tags = iter(self._best_tags(np.concatenate([own[r] for r in rows]), sizes).numpy())
            found |= {r: [names[tag] for tag in itertools.islice(tags, lengths[r])] for r in rows}
        return [found[row] for row in range(len(sentences))]


class TaggingTask(_Tagging):
    """One network, whose encoder is on the shared weights."""

    def __init__(
        self,
        description: TaggingDescription,
        data: TaggingData | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, data, shared, choices)
        self.encoder = shared.encoder("encoder", input_size=int(choices["input_size"]))
        own, seed = {**space.USUAL, **choices}, derive_seed(seed, self.name)
        self._network = Network(description, own, self._vocabulary, self.encoder, None, seed)
        self._use([(self._network, 1.0)])

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self._network.variables

    @property
    def own_axes(self) -> dict[str, Axes]:
        words, tags = self.description["words"], self.description["tags"]
        return {
            **super().own_axes,
            "word_vectors": (["", *words], Role.FIXED),
            "affix_vectors": (self._affix_rows(), Role.FIXED),
            "head_kernel": (Role.READS, tags),
            "head_bias": (tags,),
            "transitions": ([*tags, ""], [*tags, ""]),
        }

    def _affix_rows(self) -> list[str]:
        """Two tables hash the affixes alike only if they are equally large."""
        size = self.own_variables["affix_vectors"].shape[0]
        return [f"{row} of {size}" for row in range(size)]


class TaggingEnsembleTask(_Tagging, EnsembleTask):
    """See `EnsembleTask`. The outputs have a row for each token."""

    validation_sample = 1500

    def __init__(
        self, description: TaggingDescription, data: TaggingData | None, members: Sequence[Member]
    ) -> None:
        super().__init__(description, data, unused_weights(members), members[0]["choices"])
        self._compose(members, [self._fresh(member, 0) for member in members])

    def with_members(self, members: Sequence[Member], seed: int = 0) -> Self:
        task = copy.copy(self)
        task._compose(members, [self._fresh(one, derive_seed(seed, self.name)) for one in members])
        return task

    def member_variables(self, place: int) -> dict[str, tf.Variable]:
        part = self._parts[place]
        return part.variables | (part.encoder.variables if isinstance(part, Network) else {})

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return {
            f"member_{place}/{name}": variable
            for place in range(len(self._parts))
            for name, variable in self.member_variables(place).items()
        }

    @classmethod
    def share_encoder(cls, tasks: Sequence[Self]) -> None:
        networks = [part for task in tasks for part in task._parts if isinstance(part, Network)]
        for network in networks:
            network.encoder = networks[0].encoder

    def solve(self) -> list[dict[str, float]]:
        """Trains by Adam, and keeps the averaged weights of the best epoch."""
        choices, size, tags = self.choices, self.size("train"), len(self.description["tags"])
        counted = np.arange(0, size, max(size // _COUNTED_SENTENCES, 1))
        parts = np.array_split(counted, len(counted) // 2000 + 1)
        batches = [Words(*self.batch("train", tf.constant(rows))[:2]) for rows in parts]
        most = int(choices.get("most_features", space.linear_features(tags)))
        model = LinearChain.for_words(batches, tags, most)
        found = {**choices, "features": model.variables["keys"].shape[0]}
        self._compose([{**self.members[0], "choices": found}], [model])

        trainable = {name: one for name, one in self.variables.items() if one.trainable}
        optimizer = SparseAdam(trainable, learning_rate=_LINEAR_RATE, gradient_norm=1.0)
        examples = int(choices.get("examples", size))
        batch_size = min(max(examples // _LINEAR_STEPS, 8), 128)
        step = weight_step(self, optimizer, lambda _: None, batch_size=batch_size, seed=0)
        phase = Phase("weights", steps_per_epoch(examples, batch_size), step)
        loop = Loop([phase], epochs=_LINEAR_EPOCHS, steps_per_call=32)
        loop.run([Race([(self, None)])])
        return loop.history

    def validation_outputs(self) -> np.ndarray:
        return self._outputs(self._sample, None).astype(float)

    def validation_loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        logs, true = special.log_softmax(outputs, axis=1), self._sample_tags
        gradient = np.exp(logs)
        gradient[np.arange(len(true)), true] -= 1
        return -float(logs[np.arange(len(true)), true].mean()), gradient / len(true)

    def score_of(self, outputs: np.ndarray) -> float:
        predicted = self._tags(self._sample, outputs)
        counts = scoring.counts_of(self._sample, predicted, self.description["has_spans"])
        return float(scoring.parts_of(counts, self.metric.name).mean())

    def seconds_an_example(self, member: Member) -> float:
        return space.seconds_a_sentence(self.description, member)

    def within(self, member: Member, max_weights: int) -> Member | None:
        def changed(**choices: int) -> Member:
            return {**member, "choices": {**member["choices"], **choices}}

        if member["cell"] == LINEAR:
            most = space.linear_features(len(self.description["tags"]), max_weights)
            return changed(most_features=most) if most >= space.FEWEST_FEATURES else None
        if self.with_members([member]).weight_count <= max_weights:
            return member
        room = max_weights - self.with_members([changed(vectors=_FEWEST_VECTORS)]).weight_count
        # Each further row may go to the words and to the affixes.
        more = room // (2 * _input_size(member["choices"]))
        return changed(vectors=_FEWEST_VECTORS + more) if room >= 0 else None

    @property
    def weight_count(self) -> int:
        return self.servable(None).weight_count

    def latency_ms(self) -> float:
        sentences = sorted(self._sample, key=lambda one: len(one.tokens))
        text, times = tf.constant([" ".join(sentences[len(sentences) // 2].tokens)]), []
        servable = self.servable(None)
        answer = servable.signatures["serving_default"].get_concrete_function()
        for _ in range(_TIMINGS):
            began = time.perf_counter()
            answer(text)
            times.append(time.perf_counter() - began)
        return 1000 * float(np.quantile(times, 0.25))  # Another trial may be using the cores.

    def _fresh(self, member: Member, seed: int) -> Part:
        choices = member["choices"]
        if member["cell"] == LINEAR:
            return LinearChain(len(self.description["tags"]), int(choices.get("features", 1)))
        cell, units = CellSpec.parse(member["cell"]), int(choices["units"])
        encoder = SharedEncoder(
            input_size=_input_size(choices), units=units, nodes=cell.nodes, seed=seed
        )
        architecture = to_architecture(cell)
        return Network(self.description, choices, self._vocabulary, encoder, architecture, seed)

    def _compose(self, members: Sequence[Member], parts: Sequence[Part]) -> None:
        self.members, self._parts = members, parts
        self.choices, self.shared = members[0]["choices"], unused_weights(members)
        if isinstance(parts[0], Network):
            self.encoder = parts[0].encoder
        self._use([(part, one["weight"]) for part, one in zip(parts, members, strict=True)])

    @functools.cached_property
    def _sample(self) -> Sequence[Sentence]:
        """Evenly spaced sentences of the validation split."""
        every = self._sentences["validation"]
        count = min(len(every), self.validation_sample)
        return [every[place * len(every) // count] for place in range(count)]

    @functools.cached_property
    def _sample_tags(self) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.description["tags"])}
        return _as_batch(self._sample, places).tags.numpy()


def _input_size(choices: Choices) -> int:
    return int(choices.get("input_size") or choices["units"])


def _as_batch(sentences: Sequence[Sentence], places: dict[str, int]) -> TaggedBatch:
    """A tag that training has not seen counts as the most frequent one, except in the scores."""
    return TaggedBatch(
        tf.constant([token for one in sentences for token in one.tokens], tf.string),
        tf.constant([len(one.tokens) for one in sentences], tf.int32),
        tf.constant([places.get(tag, 0) for one in sentences for tag in one.tags], tf.int32),
    )
