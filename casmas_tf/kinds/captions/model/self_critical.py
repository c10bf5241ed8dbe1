"""Self-critical training, which rewards a sampled caption by its CIDEr."""

import tensorflow as tf

from casmas_tf.kinds.captions.model.attention import Frames
from casmas_tf.kinds.captions.model.batches import CaptionBatch
from casmas_tf.kinds.captions.model.decoding import Decoded, sample
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.network import CaptionModel


def self_critical_loss(
    model: CaptionModel,
    frames: Frames,
    batch: CaptionBatch,
    cider: FastCider,
    architecture: tf.Tensor | None,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Samples two captions for every second row. Each is the other's baseline.

    Args:
        frames: The encoded clip of each row of the batch.
        cider: It has the references of the training clips.
    """
    frames = Frames(*(one[::2] for one in frames))
    clips = tf.repeat(tf.gather(batch.clips.clips, batch.owners)[::2], 2)
    max_words = batch.words.shape[1]
    draws = tf.ensure_shape(
        tf.random.stateless_uniform([tf.size(clips), max_words], seed), [None, max_words]
    )
    words, lengths = Decoded.of(sample(model, frames, architecture, draws))
    rewards = tf.reshape(cider(clips, words, lengths), [-1, 2])
    advantages = tf.reshape(rewards - rewards[:, ::-1], [-1])
    twice = Frames(*(tf.gather(one, tf.range(tf.size(clips)) // 2) for one in frames))
    losses = model.loss(twice, words, tf.minimum(lengths + 1, max_words), architecture)
    return tf.reduce_mean(advantages * losses)
