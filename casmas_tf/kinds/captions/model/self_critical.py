"""Self-critical training, which rewards a sampled caption by its CIDEr."""

import tensorflow as tf

from casmas_tf.kinds.captions.model.attention import Encoded
from casmas_tf.kinds.captions.model.decoding import Decoded, sample
from casmas_tf.kinds.captions.model.references import Targets
from casmas_tf.kinds.captions.model.writer import Writer


def self_critical_loss(
    writer: Writer, encoded: Encoded, targets: Targets, seed: tf.Tensor
) -> tf.Tensor:
    """Samples two captions for every second row of a batch. Each is the other's baseline."""
    encoded = Encoded(*(part[::2] for part in encoded))
    clips, max_words = tf.repeat(targets.clips[::2], 2), targets.words.shape[1]
    draws = tf.ensure_shape(
        tf.random.stateless_uniform([tf.size(clips), max_words], seed), [None, max_words]
    )
    words, lengths = Decoded.of(sample(writer, encoded, draws))
    rewards = tf.reshape(targets.references.cider(clips, words, lengths), [-1, 2])
    advantages = tf.reshape(rewards - rewards[:, ::-1], [-1])
    twice = encoded.at(tf.range(tf.size(clips)) // 2)
    losses = writer.losses(twice, words, tf.minimum(lengths + 1, max_words))
    return tf.reduce_mean(advantages * losses)
