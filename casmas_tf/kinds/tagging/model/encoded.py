"""What a tagger's members read of a batch of sentences through the pretrained encoder."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.model import Backbone
from casmas_tf.backbone.words import WordSequences, word_pieces
from casmas_tf.bars import Bar
from casmas_tf.export.batching import batches_by_length
from casmas_tf.preprocessing.word_forms import Words, hashed

_WORDS_A_CALL, _SENTENCES_A_BLOCK = 800, 1000


def read_depth(backbone: Backbone) -> int:
    """Returns how many frozen layers give a word its state.

    The top layers of a sentence encoder say more about the sentence, and less about the word.
    """
    return math.ceil(2 * len(backbone.layers) / 3)


class EncodedWords(Words):
    """Computes each figure when a member first needs it, and then once for all members.

    Args:
        kept: Gives `frozen` from memory.
    """

    def __init__(
        self,
        backbone: Backbone,
        tokens: tf.Tensor,
        lengths: tf.Tensor,
        kept: Callable[[], tf.Tensor] | None = None,
    ) -> None:
        super().__init__(tokens, lengths)
        self._backbone, self._kept = backbone, kept

    @functools.cached_property
    def shape_keys(self) -> tf.Tensor:
        """The hash of each word's pattern of capitals, which an uncased encoder does not see."""
        return tf.gather(hashed(self.shapes), self.places)

    @functools.cached_property
    def windows(self) -> WordSequences:
        return WordSequences(self._backbone, word_pieces(self._backbone, self.tokens), self.lengths)

    @functools.cached_property
    def frozen(self) -> tf.Tensor:
        """Each word's state in the frozen encoder, [tokens, width]."""
        if self._kept:
            return self._kept()
        return self.windows.by_word(self.windows.sequences.states(read_depth(self._backbone)))


class KeptStates:
    """Keeps a split's frozen states in half precision, so that each sentence is encoded once."""

    def __init__(self, backbone: Backbone, sentences: Sequence[Sequence[str]]) -> None:
        self._backbone, self._sentences = backbone, sentences
        self._states, self._turn = dict[int, np.ndarray](), threading.Lock()
        self._encoded = tf.function(
            lambda tokens, lengths: EncodedWords(backbone, tokens, lengths).frozen,
            input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)],
            autograph=False,
        )
        self._batches = [
            [block[place] for place in places]
            for block in blocks_of(len(sentences))
            for places in batches_by_length([len(sentences[row]) for row in block], _WORDS_A_CALL)
        ]

    def encode(self, rows: Iterable[int]) -> None:
        """Encodes those of these sentences that are still missing.

        A sentence is always in the same batch. So a resumed run, which asks for the sentences in
        another order, gets the same values to the bit.
        """
        with self._turn:
            missing = set(rows) - self._states.keys()
            batches = [batch for batch in self._batches if not missing.isdisjoint(batch)]
            with Bar(None, "encode", sum(map(len, batches)), unit=" sentences", delay=2) as bar:
                for batch in batches:
                    self._keep(batch)
                    bar.update(len(batch))

    def at(self, indices: tf.Tensor) -> tf.Tensor:
        """Returns the states of some sentences in a row. They must have been encoded."""

        def read(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([self._states[row] for row in rows])

        states = tf.cast(tf.numpy_function(read, [indices], tf.float16), tf.float32)
        return tf.ensure_shape(states, [None, self._backbone.architecture["width"]])

    def _keep(self, rows: Sequence[int]) -> None:
        tokens = [token for row in rows for token in self._sentences[row]]
        lengths = [len(self._sentences[row]) for row in rows]
        states = self._encoded(tf.constant(tokens, tf.string), tf.constant(lengths)).numpy()
        parts = np.split(states.astype(np.float16), np.cumsum(lengths)[:-1])
        self._states |= zip(rows, parts, strict=True)


def blocks_of(size: int) -> list[range]:
    """Divides a split into even samples of it. Only sentences of one block are encoded together."""
    count = math.ceil(size / _SENTENCES_A_BLOCK)
    return [range(first, size, count) for first in range(count)]
