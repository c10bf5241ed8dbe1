"""Language modelling as a `Task`, with truncated backpropagation through time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.language import scoring
from casmas_tf.kinds.language.answering import passage_batches
from casmas_tf.kinds.language.corpus import END, Corpus, tokens_of
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.language.network import LanguageModel
from casmas_tf.kinds.language.reader import UNKNOWN_ID, TextReader
from casmas_tf.kinds.language.signatures import language_servable
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.task import Task
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices

_SAMPLES = 6


class Windows(NamedTuple):
    """The `ids`, [directions, rows, window + 1], and the stream that each row belongs to."""

    ids: tf.Tensor
    streams: tf.Tensor


class LanguageTask(Task):
    """An example is a window of the text.

    The text is cut into as many streams as a batch has rows. Batch n holds window n of every
    stream, so a window starts from the state in which the batch before left its stream. That state
    is one of the task's variables, so that a checkpoint holds it.
    """

    description: LanguageDescription
    metric = checkpoint_metric = scoring.PERPLEXITY
    averages_weights = True

    def __init__(
        self,
        description: LanguageDescription,
        data: Corpus | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, shared, choices)
        self._streams, seed = int(choices["batch_size"]), derive_seed(seed, self.name)
        self._model = model = LanguageModel(description, shared, choices, seed)
        state_size = sum(stack.state_size for stack in model.stacks)
        self._state = tf.Variable(tf.zeros([self._streams, state_size]), trainable=False)
        self._reader = reader = TextReader(description)

        def score(texts: tf.Tensor, architecture: tf.Tensor | None) -> dict[str, tf.Tensor]:
            stack = functools.partial(model.stacks[0].read, architecture=architecture)
            return reader.read(model, stack, texts).scores

        self._score = tf.function(score, autograph=False)
        self._lines = data.splits if data else {}
        with tf.device("CPU:0"):
            self._ids = {split: self._ids_of(split) for split in self._lines}
        self.adjacent_examples = self.size("train") if data else 1

    def size(self, split: str) -> int:
        a_batch = self._streams * self.description["window"]
        return self._streams * math.ceil(len(self._ids[split]) / a_batch)

    def batch(self, split: str, indices: tf.Tensor) -> Windows:
        ids, window, streams = self._ids[split], self.description["window"], indices % self._streams
        starts = streams * len(ids) // self._streams + indices // self._streams * window
        places = starts[:, None] + tf.range(window + 1, dtype=indices.dtype)
        both_ways = tf.stack([places, -places][: len(self._model.stacks)])
        return Windows(tf.gather(ids, both_ways % len(ids)), streams)

    def loss(self, batch: Windows, architecture: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        state = tf.gather(self._state, batch.streams)
        loss, state = self._model.loss(batch.ids, state, architecture, seed)
        # A step that diverges is skipped, and must not spoil the next.
        state = tf.stop_gradient(tf.where(tf.math.is_finite(state), state, 0.0))
        self._state.scatter_update(tf.IndexedSlices(state, batch.streams))
        return loss

    def reward_fn(self, batch: Windows) -> Callable[[tf.Tensor | None], tf.Tensor]:
        """Every window starts from a fresh state, and all cells get the same sample of tokens."""
        model, seed = self._model, tf.stack([tf.reduce_sum(batch.ids), 0])
        stack, vectors = model.stacks[0], model.vectors(batch.ids[0, :, :-1])
        state = tf.zeros([tf.shape(vectors)[0], stack.state_size])
        lengths = tf.fill(tf.shape(state)[:1], vectors.shape[1])

        def reward(architecture: tf.Tensor | None) -> tf.Tensor:
            outputs = stack.read(vectors, lengths, state, architecture).layers[-1]
            loss = model.sampled_loss(outputs, batch.ids[0, :, 1:], seed)
            return tf.exp(loss) / self.metric.scale

        return reward

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        cell = None if architecture is None else tf.TensorSpec.from_tensor(architecture)
        score = self._score.get_concrete_function(tf.TensorSpec([None], tf.string), cell)
        batches = passage_batches(self._lines[split], self.description["unit"])
        return scoring.evaluation_of(score(tf.constant(own), architecture) for own in batches)

    def samples(self, architecture: tf.Tensor | None) -> list[dict[str, Any]]:
        """Continues the first halves of some test lines."""
        lines = [line.split() for line in self._lines["test"] if len(line.split()) > 1]
        shown = lines[:: max(len(lines) // _SAMPLES, 1)][:_SAMPLES]
        starts = [" ".join(words[: min(len(words) // 2, 20)]) for words in shown]
        answer = self.servable(architecture).signatures["serving_default"]
        found = answer(tf.constant(starts, tf.string))["continuation"].numpy()
        gap = " " if self.description["unit"] == "words" else ""
        return [
            {"text": text, "continuation": gap + own.decode()}
            for text, own in zip(starts, found, strict=True)
        ]

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        return language_servable(self._model.extract(architecture), self._reader)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return {**self._model.variables, "state": self._state}

    @property
    def own_axes(self) -> dict[str, Axes]:
        tokens = self.description["tokens"]
        return {
            **dict.fromkeys(self._model.variables, (Role.READS, Role.FIXED)),  # The projections.
            "token_vectors": (tokens, Role.FIXED),
            "token_bias": (tokens,),
            "state": ([f"stream {number}" for number in range(self._streams)], Role.WRITES),
        }

    def _ids_of(self, split: str) -> tf.Tensor:
        own = self.description
        places = {token: place for place, token in enumerate(own["tokens"])}
        tokens = tokens_of(END.join(self._lines[split]), own["unit"], own["splits_punctuation"])
        return tf.constant([places.get(token, UNKNOWN_ID) for token in tokens], tf.int32)
