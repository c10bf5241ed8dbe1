"""A linear-chain conditional random field (Lafferty et al. 2001).

`scores` is [tokens, tags], for all sentences in a row. `transitions[i, j]` is the score of tag j
after tag i. It has one more row and column, for the start and the end of a sentence.
"""

import tensorflow as tf

from casmas_tf.cells.encoders import padded
from casmas_tf.preprocessing.word_forms import positions


def log_marginals(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """Returns the log probability of each tag at each token, given the whole sentence."""
    before, after = _messages(scores, lengths, transitions)
    return tf.nn.log_softmax(tf.math.log(before) + scores + tf.math.log(after))


def total_loss(
    scores: tf.Tensor,
    lengths: tf.Tensor,
    transitions: tf.Tensor,
    tags: tf.Tensor,
    weights: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns the negative log likelihood of `tags`, summed over the sentences.

    The partition function can be written around any one token, with the messages from both sides
    as constants. The gradients of those expressions add up to the true gradient, so nothing has to
    be differentiated through the loop.

    Args:
        weights: For each token, how much its sentence counts.
    """
    count, transitions = scores.shape[1], tf.convert_to_tensor(transitions)
    before, after = _messages(tf.stop_gradient(scores), lengths, tf.stop_gradient(transitions))
    is_first, is_last = (distance == 0 for distance in positions(lengths))
    forward = tf.math.log(before) + tf.stop_gradient(scores)
    reached, factors = tf.nn.softmax(forward), tf.exp(transitions)

    from_earlier = tf.roll(reached, 1, axis=0) @ factors[:count, :count]
    arriving = tf.where(is_first[:, None], factors[count, :count], from_earlier)
    ending = tf.math.log(tf.boolean_mask(reached, is_last) @ factors[:count, count:])
    around = tf.reduce_logsumexp(tf.math.log(arriving) + scores + tf.math.log(after), axis=1)
    earlier = tf.where(is_first, count, tf.roll(tags, 1, axis=0))
    taken = tf.gather_nd(transitions, tf.stack([earlier, tags], axis=1))
    closing = tf.gather_nd(transitions[:, count], tf.boolean_mask(tags, is_last)[:, None])
    true = tf.reduce_sum(scores * tf.one_hot(tags, count), axis=1) + taken
    of_tokens = tf.reduce_logsumexp(forward, axis=1) + (around - tf.stop_gradient(around)) - true
    of_ends = ending[:, 0] - closing
    if weights is not None:
        of_tokens, of_ends = weights * of_tokens, tf.boolean_mask(weights, is_last) * of_ends
    return tf.reduce_sum(of_tokens) + tf.reduce_sum(of_ends)


def best_path(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """Returns the best sequence of tags, [tokens]. The end of a sentence has no score here.

    A step looks only at the transitions that are better than the worst one into the same tag. BIO
    has two of them for each tag, where all pairs of 1,000 tags would take 4 MB for each sentence.
    """
    count, rows = scores.shape[1], padded(scores, lengths)
    real = tf.sequence_mask(lengths, tf.shape(rows)[1])
    steps, into = tf.transpose(rows, [1, 0, 2]), tf.transpose(transitions[:count, :count])
    worst = tf.reduce_min(into, axis=1)
    better = tf.reduce_max(tf.math.count_nonzero(into > worst[:, None], axis=1, dtype=tf.int32))
    gains, earlier = tf.math.top_k(into, tf.maximum(better, 1))

    def ahead(carried: tuple[tf.Tensor, ...], own: tf.Tensor) -> tuple[tf.Tensor, ...]:
        best = carried[0] + own
        favoured = tf.reduce_max(tf.gather(best, earlier, axis=1) + gains, axis=2)
        return tf.maximum(favoured, tf.reduce_max(best, axis=1, keepdims=True) + worst), best

    def back(later: tf.Tensor, own: tuple[tf.Tensor, ...]) -> tf.Tensor:
        best, is_followed = own
        onward = tf.gather(into, later)
        return tf.argmax(best + tf.where(is_followed[:, None], onward, 0.0), 1, tf.int32)

    first = tf.broadcast_to(transitions[count, :count], tf.shape(steps[0]))
    _, bests = tf.scan(ahead, steps, (first, first))
    followed = tf.transpose(tf.sequence_mask(lengths - 1, tf.shape(rows)[1]))
    tags = tf.scan(back, (bests, followed), tf.zeros_like(lengths), reverse=True)
    return tf.boolean_mask(tf.transpose(tags), real)


def _messages(
    scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns what the earlier and what the later tokens say about each token's tag.

    One loop runs both directions. It works with probabilities, so that a step is a matrix product.
    """
    count, factors = scores.shape[1], tf.exp(transitions)
    rows = tf.exp(padded(scores - tf.reduce_max(scores, axis=1, keepdims=True), lengths))

    def reverse(values: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(values, lengths, seq_axis=1)

    def step(message: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        reached = message * own
        return reached / tf.reduce_sum(reached, axis=2, keepdims=True) @ moves

    moves = tf.stack([factors[:count, :count], tf.transpose(factors[:count, :count])])
    steps = tf.transpose(tf.stack([rows, reverse(rows)]), [2, 0, 1, 3])
    edges = tf.stack([factors[count, :count], factors[:count, count]])
    first = tf.broadcast_to(edges[:, None], tf.shape(steps[0]))
    messages = tf.concat([first[None], tf.scan(step, steps, first)[:-1]], axis=0)
    before, after = tf.unstack(tf.transpose(messages, [1, 2, 0, 3]), 2)
    places = tf.where(tf.sequence_mask(lengths, tf.shape(rows)[1]))
    return tuple(
        tf.ensure_shape(tf.gather_nd(one, places), [None, count])
        for one in (before, reverse(after))
    )
