"""Writes a caption from the n-grams that are expected of a clip, by beam search in the graph.

An n-gram language model with stupid backoff (Brants et al. 2007) keeps the caption fluent. It
knows only the n-grams of `Grams`, which at least two training clips have.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.model.fast_cider import ORDERS
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.writing.marks import END, MARKS

_BEAM, _WORDS_CONSIDERED = 16, 48
_BACKOFF, _UNSEEN, _NEVER = 2.0, 1e-4, -1e9
# The weights of a caption's log-probability in the beam and in the final choice, and of its end's.
_FLUENCY_IN_BEAM, _FLUENCY_AT_LAST, _ENDING = 0.3, 1.0, 2.0


class _Beam(NamedTuple):
    """Each field is [clips, beam, ...].

    Attributes:
        numbers: The n-gram of each order that ends at each word, [..., ORDERS, max_words].
        gain: The inner product with the expected vector, without the caption's norms.
    """

    words: tf.Tensor
    numbers: tf.Tensor
    gain: tf.Tensor
    log_probability: tf.Tensor


class PhraseWriter:
    """Gives the linear path's candidate for each clip."""

    def __init__(self, grams: int) -> None:
        # How often each n-gram occurs, opens a caption, and ends one.
        self._counts = tf.Variable(tf.ones([3, grams], tf.int32), trainable=False, name="counts")
        self.variables = {"counts": self._counts}

    def fit(self, captions: np.ndarray, owners: np.ndarray, grams: Grams) -> None:
        """Counts the n-grams of the `captions`. What only one clip does is counted as 0."""
        numbers = np.concatenate([batch.numbers for batch in grams.in_batches(captions)])
        order, place = np.divmod(np.arange(numbers.shape[1]), captions.shape[1])
        after = (captions != END).sum(axis=1)[:, None] - 1 - place - order
        is_whole, counts = captions[:, -1:] == END, []  # A caption that was cut has no end.
        for where in (after >= 0, (after >= 0) & (place == 0), (after == 0) & is_whole):
            own, clips = numbers[where], owners[np.nonzero(where)[0]].astype(np.int64)
            by_clip = np.unique(clips * grams.size + own) % grams.size
            is_shared = np.bincount(by_clip, minlength=grams.size) > 1
            counts.append(is_shared * np.bincount(own, minlength=grams.size))
        # Place 0 is for the empty n-gram, which stands before every word.
        counts[0][0], counts[1][0] = (captions != END).sum(), len(captions)
        self._counts.assign(counts)

    def __call__(self, expected: tf.Tensor, grams: Grams) -> tf.Tensor:
        """Maps expected vectors, [clips, grams], to captions, [clips, 1, max_words]."""
        clips, steps = tf.shape(expected)[0], grams.max_words
        within, opening, ending = tf.unstack(
            tf.math.log(tf.cast(self._counts, tf.float32) + _UNSEEN)
        )
        # So the balance with fluency does not depend on how predictable a task is.
        expected = tf.math.l2_normalize(expected, 1)
        options = _likeliest_words(expected, grams)
        count, orders = options.shape[1], tf.range(ORDERS)

        def backed_off(numbers: tf.Tensor, log_ratios: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
            missing = tf.cast(tf.minimum(step, ORDERS - 1) - orders, tf.float32)
            return tf.reduce_max(tf.where(numbers > 0, log_ratios - _BACKOFF * missing, _NEVER), -1)

        def extend(carried: tuple[_Beam, tf.Tensor], step: tf.Tensor) -> tuple[_Beam, tf.Tensor]:
            beam, here = carried[0], tf.one_hot(step, steps, dtype=tf.int32)
            last = tf.gather(beam.numbers[:, :, None, :-1], tf.maximum(step - 1, 0), axis=4)
            prefixes = tf.pad(tf.where(last > 0, last, -2), [[0, 0]] * 3 + [[1, 0]])
            # These are [clips, beam, options, ORDERS].
            numbers = grams.extended(prefixes, options[:, None, :, None])
            numbers, prefixes = tf.cast(tf.maximum(numbers, 0), tf.int32), tf.maximum(prefixes, 0)
            is_repeat = tf.reduce_any(tf.equal(beam.numbers[:, :, None], numbers[..., None]), -1)
            gains = tf.gather(expected, numbers, batch_dims=1) * grams.rarity(numbers)
            gain = beam.gain[..., None] + tf.reduce_sum(tf.where(is_repeat, 0.0, gains), -1)
            counts = tf.where(step > 0, within, opening)
            log_ratios = tf.gather(counts, numbers) - tf.maximum(tf.gather(counts, prefixes), 0)
            total = beam.log_probability[..., None] + backed_off(numbers, log_ratios, step)

            def flat(values: tf.Tensor) -> tf.Tensor:
                return tf.reshape(values, [clips, _BEAM * count, *values.shape[3:]])

            best = tf.math.top_k(flat(gain + _FLUENCY_IN_BEAM * total), _BEAM).indices
            numbers, gain, total = (
                tf.gather(flat(values), best, batch_dims=1) for values in (numbers, gain, total)
            )
            words, earlier = (tf.gather(one, best // count, batch_dims=1) for one in beam[:2])
            words += here * tf.gather(options, best % count, batch_dims=1)[..., None]
            to_end = backed_off(numbers, tf.gather(ending - tf.maximum(within, 0), numbers), step)
            fluency = _FLUENCY_AT_LAST * total + _ENDING * to_end
            return _Beam(words, earlier + here * numbers[..., None], gain, total), fluency

        zeros = tf.zeros([clips, _BEAM])
        start = _Beam(
            tf.fill([clips, _BEAM, steps], END),
            tf.zeros([clips, _BEAM, ORDERS, steps], tf.int32),
            zeros,
            tf.where(tf.range(_BEAM) > 0, _NEVER, zeros),
        )
        beams, fluency = tf.scan(extend, tf.range(steps), (start, zeros))
        captions = tf.reshape(tf.transpose(beams.words, [1, 0, 2, 3]), [-1, steps * _BEAM, steps])
        fluency = tf.reshape(tf.transpose(fluency, [1, 0, 2]), [-1, steps * _BEAM])
        scores = grams.scores(captions, expected) + fluency
        return tf.gather(captions, tf.math.top_k(scores).indices, batch_dims=1)


def _likeliest_words(expected: tf.Tensor, grams: Grams) -> tf.Tensor:
    """Returns the words that each clip's references are expected to use most, [clips, words]."""
    numbers = tf.maximum(grams.extended(None, tf.range(len(MARKS), grams.words)), 0)
    # A word that all clips have is worth nothing to CIDEr, but a sentence needs it.
    uses = (tf.gather(expected, numbers, axis=1) + 1e-3) / (grams.rarity(numbers) + 1e-6)
    count = min(_WORDS_CONSIDERED, grams.words - len(MARKS))
    return len(MARKS) + tf.math.top_k(tf.where(numbers > 0, uses, _NEVER), count).indices
