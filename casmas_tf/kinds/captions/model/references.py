"""The true captions of a split, as the targets of its batches."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.vocabulary import Vocabulary, owners_of
from casmas_tf.writing.marks import END


class Targets(NamedTuple):
    """What the examples of a batch are compared to.

    Attributes:
        references: The `References` of the whole split.
        clips: The position of each example's clip in the split.
        words, lengths: If the examples are captions, their ids, [captions, max_words], and lengths.
    """

    references: Any
    clips: tf.Tensor
    words: tf.Tensor = None
    lengths: tf.Tensor = None


class References:
    """Gives the targets of a split whose examples are clips."""

    def __init__(self, clips: Sequence[Clip], vocabulary: Vocabulary) -> None:
        self._clips, self._vocabulary = clips, vocabulary

    def __call__(self, positions: tf.Tensor) -> Targets:
        return Targets(self, positions)

    @functools.cached_property
    def cider(self) -> FastCider:
        references = [list(map(caption_words, clip.captions)) for clip in self._clips]
        with tf.init_scope():  # The first use may come while a step is traced.
            return FastCider(references, self._vocabulary.ids)


class ReferencesByCaption(References):
    """Each example is one caption, in the order of the clips. A caption that is cut has no `END`.

    Attributes:
        words, lengths, owners: Each caption's word ids, its length, and the position of its clip.
        log_frequencies: Each word's log-probability from its count, with add-one smoothing.
    """

    def __init__(self, clips: Sequence[Clip], vocabulary: Vocabulary, max_words: int) -> None:
        super().__init__(clips, vocabulary)
        self.words, self.owners = vocabulary.numbered(clips, max_words), owners_of(clips)
        self.lengths = np.minimum((self.words != END).sum(axis=1) + 1, max_words).astype(np.int32)
        self.mean_length = float(self.lengths.mean())
        used = self.words[np.arange(max_words) < self.lengths[:, None]]
        counts = np.bincount(used, minlength=len(vocabulary.words)) + 1
        self.log_frequencies = np.log(counts / counts.sum(), dtype="float32")
        with tf.device("CPU:0"):  # Batches are gathered there, so only they go to a GPU.
            self._columns = list(map(tf.constant, (self.owners, self.words, self.lengths)))

    def __call__(self, positions: tf.Tensor) -> Targets:
        return Targets(self, *(tf.gather(column, positions) for column in self._columns))
