"""The members: each encodes the sources, and has a writer from `casmas_tf.writing`."""

import abc
import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.space import input_width
from casmas_tf.kinds.seq2seq import space
from casmas_tf.kinds.seq2seq.lessons import masked_pairs
from casmas_tf.kinds.seq2seq.vocabulary import FIXED, Sources
from casmas_tf.models.attentive import AttentiveNetwork
from casmas_tf.models.member import Context, Network
from casmas_tf.models.objective import Batch
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import Choices, MemberSpec, with_choices
from casmas_tf.writing.attention import Encoded
from casmas_tf.writing.parallel import ParallelWriter
from casmas_tf.writing.transformer import Block, Transformer
from casmas_tf.writing.writer import Writer

_FEWEST_STEPS, _FEWEST_UNITS = 16, 8


class Targets(NamedTuple):
    texts: tf.Tensor
    weights: tf.Tensor


class Seq2SeqNetwork(Network):
    """Its inputs are the `Sources` of its `vocabulary`, and its outputs those as `Encoded`."""

    anneals = averages_weights = True
    writer: Any

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.vocabulary = context.preprocessor
        self._choices: Choices = {**space.USUAL, **self.choices}
        self._build(seed)
        self.variables |= self.writer.variables

    @abc.abstractmethod
    def _build(self, seed: int) -> None: ...

    def bind(self, inputs: Sources, seed: tf.Tensor | None = None) -> Deferred:
        encoded = self.writer.encoded(inputs.ids, inputs.real, seed)
        return lambda: encoded

    def losses(self, batch: Batch, seed: tf.Tensor | None = None) -> Callable[[], tf.Tensor]:
        """Like `bind`, for the negative log-probability of each row's target."""
        sources, seeds = self.vocabulary.read(batch.inputs), split_seed(seed, 2)
        words, lengths = self.vocabulary.target_ids(batch.targets.texts, sources)
        encoded = self.bind(sources, seeds[0])
        return lambda: self.writer.losses(*self._padded(encoded(), words), lengths, seeds[1])

    def _padded(self, encoded: Encoded, words: tf.Tensor) -> tuple[Encoded, tf.Tensor]:
        return encoded, words

    def loss(self, batch: Batch, objective: Any, seed: tf.Tensor | None) -> tf.Tensor:
        losses = batch.targets.weights * self.losses(batch, seed)()
        return tf.reduce_mean(losses) / self.description["mean_lengths"][1]

    def reward_fn(self, batch: Batch, objective: Any) -> Callable[[], tf.Tensor]:
        """Rewards the inverse perplexity, since early cells seldom get a whole target right."""
        losses = self.losses(batch)
        return lambda: tf.exp(-tf.reduce_mean(losses()) / self.description["mean_lengths"][1])

    def start(self, task: Task) -> None:
        if task.earlier and "reads" in self.choices:
            task.earlier(self)

    def pretraining(self, task: Task) -> Task | None:
        if not (self.choices.get("pretraining") and task.data.unlabelled):
            return None
        lesson, pairs = copy.copy(task), masked_pairs(task.data)
        lesson.examples = {"train": self.vocabulary.examples_of(pairs)}
        lesson.targets = {"train": task.objective.targets_of(pairs)}
        return lesson

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables

    def extract(self) -> Self:
        return self

    @property
    def weights(self) -> list[tf.Variable]:
        return list(self.variables.values())

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        description = task.description
        return space.seconds_an_example(spec, description["mean_lengths"], description["written"])

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        while (weights := task.with_members([spec]).weight_count) > max_weights:
            share = min(math.sqrt(max_weights / weights), 0.9)
            sizes = {name: int(spec["choices"].get(name, 0)) for name in ("units", "input_size")}
            if max(sizes.values()) <= _FEWEST_UNITS or "reads" in spec["choices"]:
                return None
            narrower = {
                name: max(int(share * n) // 4 * 4, _FEWEST_UNITS) for name, n in sizes.items()
            }
            spec = with_choices(spec, **narrower)
        return spec


class RecurrentNetwork(AttentiveNetwork, Seq2SeqNetwork):
    """A cell reads both ways and writes with attention. Sources and targets share word vectors."""

    def _build(self, seed: int) -> None:
        words, written = self.vocabulary.words, self.vocabulary.written
        width = input_width(self.choices)
        self.encoder, decoder = self.new_cells(width, 2 * width)
        self.writer = Writer(self.encoder, decoder, words[:written], self._choices, seed)
        read = [*words[written:], FIXED[1]]  # The last row keeps the table from being empty.
        self.add("source_vectors", [len(read), width], 0.2)
        self.axes = {"source_vectors": (read, Role.FIXED), **self.writer.axes}

    def bind(self, inputs: Sources, seed: tf.Tensor | None = None) -> Deferred:
        ids, lengths = tf.gather_nd(inputs.ids, tf.where(inputs.real)), inputs.lengths
        written, seeds = self.vocabulary.written, split_seed(seed, 3)
        rate = float(self.choices["dropout"])
        vectors = tf.where(
            ids[:, None] < written,
            tf.gather(self.writer.word_vectors, tf.minimum(ids, written - 1)),
            tf.gather(self.variables["source_vectors"], tf.maximum(ids - written, 0)),
        )
        vectors = dropout(vectors, rate, seeds[0])
        outputs, steps = self.encoder.bind(vectors, lengths, seeds[1]), tf.shape(inputs.ids)[1]
        return lambda: self.writer.encoded(
            dropout(outputs(), rate, seeds[2]), lengths, steps, vectors
        )

    def _padded(self, encoded: Encoded, words: tf.Tensor) -> tuple[Encoded, tf.Tensor]:
        """Pads both sides to one of a few lengths, since the decoder is compiled for each."""
        sizes = tf.constant([_FEWEST_STEPS * 2**doublings for doublings in range(9)])
        longest = tf.maximum(tf.shape(words)[1], tf.shape(encoded.real)[1])
        steps = tf.reduce_min(tf.where(sizes >= longest, sizes, sizes[-1]))

        def padded(rows: tf.Tensor) -> tf.Tensor:
            ends = [[0, 0], [0, steps - tf.shape(rows)[1]], [0, 0]][: rows.shape.rank]
            return tf.ensure_shape(tf.pad(rows, ends), [None, None, *rows.shape[2:]])

        return Encoded(*map(padded, encoded)), padded(words)


class TransformerNetwork(Seq2SeqNetwork):
    """It has a recurrent network's choices, but drops out half as much, in more places."""

    def _build(self, seed: int) -> None:
        sizes = len(self.vocabulary.words), self.vocabulary.written
        self.writer = Transformer(
            self._block, *sizes, seed, float(self._choices["label_smoothing"])
        )

    @property
    def _block(self) -> Block:
        choices: Any = self._choices
        width, heads = input_width(choices), math.gcd(input_width(choices), 4)
        shape = {name: choices[name] for name in ("layers", "convolution", "gated", "span")}
        shape |= {"width": width, "heads": heads, "head_size": width // heads}
        return Block(**shape, units=2 * choices["units"], dropout=choices["dropout"] / 2)


class ParallelNetwork(TransformerNetwork):
    """Answers in one pass, without a loop."""

    def _build(self, seed: int) -> None:
        source, target = self.description["mean_lengths"]
        sizes = len(self.vocabulary.words), self.vocabulary.written
        self.writer = ParallelWriter(self._block, *sizes, seed, math.ceil(2 * target / source))
