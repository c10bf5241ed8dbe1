"""Gives members the features of clips, which are read from disk through a bounded cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.splits import CaptionData, clip_frames
from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.kinds.captions.frames.stores import Store
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.kinds.captions.model.vocabulary import Vocabulary, owners_of
from casmas_tf.models.preprocessor import Examples, Preprocessor

CACHE_BYTES = 2**28
_ADJACENT_CAPTIONS = 4


class Clips(NamedTuple):
    """The `features` of some clips end to end, [frames, width], and how many frames each has.

    Attributes:
        owners: In a batch of captions, the position of each one's clip among these.
    """

    features: tf.Tensor
    lengths: tf.Tensor
    owners: tf.Tensor | None = None


ClipReader = Callable[[tf.Tensor], Clips]
"""Reads the clips at some positions of a split."""


class ClipPreprocessor(Preprocessor):
    """A training example is a caption. A validation or test example is a clip.

    Attributes:
        grams: The n-grams by which an ensemble's members vote. A lone network has none.
    """

    description: CaptionDescription

    def __init__(
        self,
        description: CaptionDescription,
        shared: SharedWeights | None,
        data: CaptionData | None,
    ) -> None:
        super().__init__(description)
        self.vocabulary = Vocabulary(description["words"])
        words, max_words = len(self.vocabulary.words), description["max_words"]
        if shared:
            self.grams = None
        elif data:
            clips = data.splits["train"]
            captions = self.vocabulary.numbered(clips, max_words)
            self.grams = Grams.of_captions(captions, owners_of(clips), words)
            self.description = {**description, "grams": self.grams.size}
        else:
            self.grams = Grams(description.get("grams", 1), words, max_words)

    def prepare(self, data: CaptionData) -> dict[str, Examples]:
        examples = {
            split: Examples(len(clips), _reader(data, split, self.description["max_frames"]))
            for split, clips in data.splits.items()
        }
        with tf.device("CPU:0"):  # Batches are gathered there, so only they go to a GPU.
            owners, read = tf.constant(owners_of(data.splits["train"])), examples["train"].inputs
        examples["train"] = Examples(
            len(owners), lambda rows: read_once(read, tf.gather(owners, rows)), _ADJACENT_CAPTIONS
        )
        return examples


def read_once(read: ClipReader, positions: tf.Tensor) -> Clips:
    """Reads the clip of each of some captions. A clip that several have is encoded only once."""
    distinct, owners = tf.unique(positions)
    return read(distinct)._replace(owners=owners)


def _reader(data: CaptionData, split: str, max_frames: int) -> ClipReader:
    store, clips, width = data.store, data.splits[split], len(data.mean)

    def from_disk(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cached = _cache(CACHE_BYTES // (4 * max_frames * width))
        frames = [cached(store, clips[position], max_frames) for position in positions.tolist()]
        return np.concatenate(frames), np.array(list(map(len, frames)), np.int32)

    def read(positions: tf.Tensor) -> Clips:
        features, lengths = tf.numpy_function(from_disk, [positions], [tf.float32, tf.int32])
        return Clips(tf.ensure_shape(features, [None, width]), tf.reshape(lengths, [-1]))

    return read


@functools.cache
def _cache(clips: int) -> Callable[[Store, Clip, int], np.ndarray]:
    """Shared by all the models of a run, which would otherwise each keep a copy."""
    return functools.lru_cache(clips)(_sampled)


def _sampled(store: Store, clip: Clip, max_frames: int) -> np.ndarray:
    frames = clip_frames(store, clip)
    return frames[sample_evenly(len(frames), max_frames)]
