"""Batches of clips and captions. Features are read from disk through a bounded cache."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.features.stores import Store, sample_evenly
from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.splits import CaptionData, clip_frames
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.model.network import END, MARKS, UNKNOWN

CACHE_BYTES = 2**28


class ClipBatch(NamedTuple):
    """The `clips`' numbers in their split, and their features [frames, width] end to end."""

    clips: tf.Tensor
    features: tf.Tensor
    lengths: tf.Tensor


class CaptionBatch(NamedTuple):
    """Each caption's `words`, [captions, max_words], and the place of its clip in `clips`."""

    clips: ClipBatch
    owners: tf.Tensor
    words: tf.Tensor
    lengths: tf.Tensor


class ClipReader:
    def __init__(self, data: CaptionData, split: str, max_frames: int) -> None:
        self._store, self._max_frames, self._width = data.store, max_frames, len(data.mean)
        self.clips = data.splits[split]

    def __call__(self, clips: tf.Tensor) -> ClipBatch:
        features, lengths = tf.numpy_function(self._read, [clips], [tf.float32, tf.int32])
        features, lengths = (
            tf.ensure_shape(features, [None, self._width]),
            tf.reshape(lengths, [-1]),
        )
        return ClipBatch(clips, features, lengths)

    def _read(self, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        read = _cache(CACHE_BYTES // (4 * self._max_frames * self._width))
        frames = [read(self._store, self.clips[n], self._max_frames) for n in clips.tolist()]
        return np.concatenate(frames), np.array([len(own) for own in frames], np.int32)


class CaptionReader:
    """Reads captions in the order of their clips. A caption that is cut has no `END`.

    Attributes:
        words, lengths, owners: Each caption's word ids, its length, and the number of its clip.
    """

    def __init__(self, clips: ClipReader, ids: Mapping[str, int], max_words: int) -> None:
        self._clips = clips
        self.words, self.owners = numbered_captions(clips.clips, ids, max_words)
        lengths = np.minimum((self.words != END).sum(axis=1) + 1, max_words).astype(np.int32)
        self.lengths = lengths
        self.size, self.mean_length = len(lengths), float(lengths.mean())
        with tf.device("CPU:0"):  # Batches are gathered there, so only they go to a GPU.
            self._owners, self._words, self._lengths = map(
                tf.constant, (self.owners, self.words, lengths)
            )
        read = self.words[np.arange(max_words) < lengths[:, None]]
        self.word_counts = np.bincount(read, minlength=len(MARKS) + len(ids))

    def __call__(self, captions: tf.Tensor) -> CaptionBatch:
        clips, owners = tf.unique(tf.gather(self._owners, captions))
        words, lengths = tf.gather(self._words, captions), tf.gather(self._lengths, captions)
        return CaptionBatch(self._clips(clips), owners, words, lengths)


def numbered_captions(
    clips: Sequence[Clip], ids: Mapping[str, int], max_words: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the word ids of all captions, filled up with `END`, and each one's clip."""
    texts = [text for clip in clips for text in clip.captions]
    words = np.full([len(texts), max_words], END, np.int32)
    for row, text in zip(words, texts, strict=True):
        own = [ids.get(word, UNKNOWN) for word in caption_words(text)[:max_words]]
        row[: len(own)] = own
    return words, np.repeat(np.arange(len(clips)), [len(clip.captions) for clip in clips])


@functools.cache
def _cache(clips: int) -> Callable[[Store, Clip, int], np.ndarray]:
    """Shared by all the models of a run, which would otherwise each keep a copy."""
    return functools.lru_cache(clips)(_sampled)


def _sampled(store: Store, clip: Clip, max_frames: int) -> np.ndarray:
    frames = clip_frames(store, clip)
    return frames[sample_evenly(len(frames), max_frames)]
