"""What any decoder tells of the next word, so that one beam search and one loss serve them all."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.writing.marks import END


class NextWords(NamedTuple):
    """A decoder that is about to write some rows.

    Attributes:
        step: Maps each row's previous word and the state to the next word's logits, the attention
            over the source, and the next state.
        state: Tensors with an entry for each row. Their inner axes may grow from step to step.
        size: The number of words.
    """

    step: Callable[[tf.Tensor, Any], tuple[tf.Tensor, tf.Tensor, Any]]
    state: Any
    size: int


def rows_of(state: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(state)[0])[0]


def shapes_in_loop(state: Any) -> Any:
    return tf.nest.map_structure(
        lambda part: tf.TensorShape([*[None] * (part.shape.rank - 1), part.shape[-1]]), state
    )


def together(decoders: Sequence[NextWords], weights: Sequence[float]) -> NextWords:
    """Returns an ensemble, whose logits and attention are the weighted means of its decoders'."""
    if len(decoders) == 1:
        return decoders[0]

    def mean(parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.add_n([w / sum(weights) * part for w, part in zip(weights, parts, strict=True)])

    def step(words: tf.Tensor, states: Sequence[Any]) -> tuple[tf.Tensor, tf.Tensor, Any]:
        each = (one.step(words, state) for one, state in zip(decoders, states, strict=True))
        logits, attention, states = zip(*each, strict=True)
        return mean(logits), mean(attention), states

    return NextWords(step, tuple(one.state for one in decoders), decoders[0].size)


class Followed(NamedTuple):
    """Each given word's log-probability, [rows, words], and attention, [rows, words, steps]."""

    log_probabilities: tf.Tensor
    attention: tf.Tensor


def follow(decoder: NextWords, words: tf.Tensor) -> Followed:
    """Has a decoder write these words, [rows, words]."""
    previous, count = previous_words(words), tf.shape(words)[1]

    def step(index: tf.Tensor, state: Any, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        logits, attention, state = decoder.step(previous[:, index], state)
        gains = tf.gather(tf.nn.log_softmax(logits), words[:, index], batch_dims=1)
        return index + 1, state, [arrays[0].write(index, gains), arrays[1].write(index, attention)]

    *_, (gains, attention) = tf.while_loop(
        lambda index, *_: index < count,
        step,
        (0, decoder.state, [tf.TensorArray(tf.float32, count) for _ in Followed._fields]),
        shape_invariants=(
            tf.TensorShape([]),
            shapes_in_loop(decoder.state),
            [tf.TensorShape(None)] * 2,
        ),
    )
    return Followed(tf.transpose(gains.stack(), [1, 0]), tf.transpose(attention.stack(), [1, 0, 2]))


def previous_words(words: tf.Tensor) -> tf.Tensor:
    return tf.pad(words[:, :-1], [[0, 0], [1, 0]], constant_values=END)


def word_losses(
    logits: tf.Tensor, words: tf.Tensor, places: tf.Tensor, smoothing: float
) -> tf.Tensor:
    """Sums each row's cross-entropy. `logits` are those of the `words` at these `places`."""
    true, count = tf.gather_nd(words, places), logits.shape[1]
    if smoothing:
        shares = tf.one_hot(true, count, 1 - smoothing + smoothing / count, smoothing / count)
        losses = tf.nn.softmax_cross_entropy_with_logits(shares, logits)
    else:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(true, logits)
    return tf.math.unsorted_segment_sum(losses, places[:, 0], tf.shape(words)[0])
