"""The validation clips by which a model search judges captioners."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.ensemble.candidates import Outputs
from casmas_tf.kinds.captions.ensemble.kernel_path import as_matrix, mean_rows
from casmas_tf.kinds.captions.ensemble.parts import Network, Part
from casmas_tf.kinds.captions.model.batches import CaptionReader, ClipReader
from casmas_tf.kinds.captions.model.decoding import Decoded
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.kinds.captions.model.network import log_frequencies

_CLIPS_A_CALL, _CAPTIONS_A_CALL = 16, 128


class Validation:
    """Scores members on the clips at some `places` of the split.

    Attributes:
        true: The mean n-gram vector of each clip's references.
        caption_count: How many references those clips have together.
    """

    def __init__(
        self,
        clips: ClipReader,
        places: np.ndarray,
        ids: Mapping[str, int],
        grams: Grams,
        cider: FastCider,
    ) -> None:
        self._clips, self._places, self._grams, self._cider = clips, places, grams, cider
        self._captions = captions = CaptionReader(clips, ids, grams.max_words)
        self._rows = np.flatnonzero(np.isin(captions.owners, places))
        self._owners = np.searchsorted(places, captions.owners[self._rows])
        vectors = as_matrix(captions.words[self._rows], grams)
        self.true = (mean_rows(self._owners, len(places)) @ vectors).toarray()
        self.caption_count = len(self._rows)
        self._word_count = int(captions.lengths[self._rows].sum())

    def of_part(self, part: Part, word_counts: np.ndarray) -> Callable[[], Outputs]:
        """Returns the function that gives a member's outputs, with its weights of that moment.

        The linear path gives no probabilities. Its loss is that of the training `word_counts`.
        """
        indices = [tf.TensorSpec([None], tf.int32)]

        @tf.function(input_signature=indices, autograph=False)
        def opinion(places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own = part(*self._clips(places)[1:], self._grams)
            return own.expected, tf.reshape(own.captions, [tf.size(places), -1])

        @tf.function(input_signature=indices, autograph=False)
        def losses(rows: tf.Tensor) -> tf.Tensor:
            clips, owners, words, lengths = self._captions(rows)
            if not isinstance(part, Network):
                costs = -log_frequencies(word_counts)
                real = tf.sequence_mask(lengths, words.shape[1], tf.float32)
                return tf.reduce_sum(real * tf.gather(costs, words), axis=1)
            frames = part.model.encode(clips.features, clips.lengths, part.architecture)
            frames = tf.nest.map_structure(lambda one: tf.gather(one, owners), frames)
            return part.model.loss(frames, words, lengths, part.architecture)

        def outputs() -> Outputs:
            # All batches of captions have one size, so that the decoder is compiled only once.
            filled = np.resize(
                self._rows, [-(-len(self._rows) // _CAPTIONS_A_CALL), _CAPTIONS_A_CALL]
            )
            by_caption = np.concatenate([losses(rows) for rows in filled])[: len(self._rows)]
            by_clip = np.bincount(self._owners, by_caption) * len(self._places) / self._word_count
            parts = np.array_split(self._places, -(-len(self._places) // _CLIPS_A_CALL))
            expected, captions = map(np.concatenate, zip(*map(opinion, parts), strict=True))
            return Outputs(by_clip[:, None], expected, captions)

        return outputs

    def cider_of(self, outputs: Outputs) -> float:
        """Returns the CIDEr of the captions that consensus decoding takes from these outputs."""
        shape = [len(self._places), -1, self._grams.max_words]
        captions = tf.constant(outputs.captions.astype(np.int32).reshape(shape))
        words = self._grams.best(captions, outputs.expected.astype(np.float32))[0]
        return 100 * float(tf.reduce_mean(self._cider(self._places, *Decoded.of(words))))
