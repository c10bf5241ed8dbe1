"""What the members read of a batch of texts through the pretrained encoder."""

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.vectors import of_like_length
from casmas_tf.bars import Bar
from casmas_tf.kinds.text.model.preprocessor import rows_at
from casmas_tf.preprocessing.readers import Tokens

_MOST_KEPT_STATES = 150_000_000  # Values of two bytes.


class Pieces:
    """Computes each figure when a member first needs it, and then once for all members.

    The batch has the first texts of all its examples, then all second texts, and so on.
    """

    def __init__(self, backbone: Backbone, texts: tf.Tensor) -> None:
        self._backbone, self._texts = backbone, texts
        self._together: Sequences | None = None

    @functools.cached_property
    def apart(self) -> Sequences:
        """A sequence for each text."""
        return self._backbone.sequences(self._ids)

    def together(self, texts: int) -> Sequences:
        """A sequence for each pair. A choice has a pair for each of its alternatives."""
        if self._together is None:
            firsts, others = paired(tf.range(tf.size(self._texts)), texts)
            sides = (tf.gather(self._ids, places) for places in (firsts, others))
            self._together = self._backbone.sequences(*sides)
        return self._together

    @functools.cached_property
    def vectors(self) -> tf.Tensor:
        """The frozen encoder's vector of each text."""
        return self._backbone.pooled(self.apart)

    @functools.cached_property
    def layer_means(self) -> tf.Tensor:
        """[texts, layers, width], the mean state after each frozen layer, in half precision."""
        apart, depths = self.apart, range(1, len(self._backbone.layers) + 1)
        return tf.cast(tf.stack([apart.mean(apart.states(n)) for n in depths], axis=1), "half")

    @functools.cached_property
    def tokens(self) -> Tokens:
        """Each text's pieces with their last frozen states, as a recurrent network reads them."""
        ids, lengths, states = self._frozen_states()
        values = tf.RaggedTensor.from_row_lengths(ids, tf.cast(lengths, tf.int64), validate=False)
        return Tokens(values, tf.zeros([tf.size(lengths), 2], tf.int64), states=states[:, None])

    def _frozen_states(self) -> Sequence[tf.Tensor]:
        """The states are rounded to half precision, in which a search keeps them."""
        apart = self.apart
        return apart.ids, apart.lengths, tf.cast(apart.states(len(self._backbone.layers)), "half")

    @functools.cached_property
    def _ids(self) -> tf.RaggedTensor:
        return self._backbone.split(self._texts)


def paired(rows: tf.Tensor, texts: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Given a row for each text of a batch, returns those of each pair's first and second text."""
    first, *others = tf.split(rows, texts)
    return tf.concat([first] * len(others), axis=0), tf.concat(others, axis=0)


class EncodedCorpus:
    """Keeps the frozen encoder's results in memory, so that each text is encoded once.

    Args:
        splits: The same texts. Neighbours in a split are encoded together, and never with another
            split's texts, which may not be needed.

    Attributes:
        keeps_states: Whether the corpus is small enough to keep its tokens' states too.
    """

    def __init__(
        self,
        backbone: Backbone,
        texts: Sequence[str],
        splits: Iterable[Iterable[str]],
        mean_tokens: float,
    ) -> None:
        self._batches, self._batch_of = list[list[str]](), dict[str, int]()
        for split in splits:
            new = [text for text in dict.fromkeys(split) if text not in self._batch_of]
            for batch in of_like_length(new, backbone.max_tokens):
                self._batch_of |= dict.fromkeys(batch, len(self._batches))
                self._batches.append(batch)
        self._backbone, self._texts, self._turn = backbone, texts, threading.Lock()
        states = len(texts) * mean_tokens * backbone.architecture["width"]
        self.keeps_states = states <= _MOST_KEPT_STATES
        self._pooled, self._states = dict[str, Any](), dict[str, Any]()
        with tf.device("CPU:0"):
            self._strings = tf.constant(texts, tf.string)

        def encoded(strings: tf.Tensor) -> Sequence[tf.Tensor]:
            pieces = Pieces(backbone, strings)
            return pieces.vectors, pieces.layer_means, *pieces._frozen_states()

        signature = [tf.TensorSpec([None], tf.string)]
        self._encoded = tf.function(encoded, input_signature=signature, autograph=False)

    def encode(self, texts: Iterable[str]) -> None:
        """Encodes those of the corpus's texts that are still missing.

        They are batched by length, whatever was encoded before. So a resumed run, which asks for
        them in another order, gets the same values to the bit.
        """
        with self._turn:
            wanted = {self._batch_of[text] for text in texts if text not in self._pooled}
            batches = [self._batches[number] for number in sorted(wanted)]
            with Bar(None, "encode", sum(map(len, batches)), unit=" texts", delay=2) as bar:
                for batch in batches:
                    self._keep(batch)
                    bar.update(len(batch))

    def at(self, indices: tf.Tensor) -> Pieces:
        """Returns the texts at these places. `encode` must precede any use of their results."""
        return _CachedPieces(self, indices)

    def _keep(self, texts: Sequence[str]) -> None:
        *pooled, ids, lengths, states = (one.numpy() for one in self._encoded(tf.constant(texts)))
        if self.keeps_states:
            rows = (np.split(values, np.cumsum(lengths)[:-1]) for values in (ids, states))
            self._states |= zip(texts, zip(*rows, strict=True), strict=True)
        self._pooled |= zip(texts, zip(*pooled, strict=True), strict=True)


class _CachedPieces(Pieces):
    def __init__(self, corpus: EncodedCorpus, indices: tf.Tensor) -> None:
        super().__init__(corpus._backbone, rows_at(corpus._strings, indices))
        self._corpus, self._indices = corpus, indices

    @functools.cached_property
    def vectors(self) -> tf.Tensor:
        return self._read_pooled(0, tf.float32, [self._backbone.vector_size])

    @functools.cached_property
    def layer_means(self) -> tf.Tensor:
        architecture = self._backbone.architecture
        return self._read_pooled(1, tf.float16, [architecture["layers"], architecture["width"]])

    def _read_pooled(self, part: int, dtype: tf.DType, shape: Sequence[int]) -> tf.Tensor:
        corpus = self._corpus

        def read(places: np.ndarray) -> np.ndarray:
            return np.stack([corpus._pooled[corpus._texts[place]][part] for place in places])

        return tf.ensure_shape(tf.numpy_function(read, [self._indices], dtype), [None, *shape])

    def _frozen_states(self) -> Sequence[tf.Tensor]:
        corpus = self._corpus
        if not corpus.keeps_states:
            return super()._frozen_states()

        def read(places: np.ndarray) -> Sequence[np.ndarray]:
            ids, states = zip(*(corpus._states[corpus._texts[at]] for at in places), strict=True)
            return np.concatenate(ids), np.array([*map(len, ids)], np.int32), np.concatenate(states)

        found = tf.numpy_function(read, [self._indices], [tf.int32, tf.int32, tf.float16])
        shapes = [None], [None], [None, self._backbone.architecture["width"]]
        return list(map(tf.ensure_shape, found, shapes))
