"""Greedy decoding, sampling and beam search in the graph. Each stops once all captions end.

A caption has at least one word, and never the unknown one.
"""

import copy
import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.kinds.captions.model.attention import Encoded
from casmas_tf.kinds.captions.model.vocabulary import END, UNKNOWN
from casmas_tf.kinds.captions.model.writer import Writer

_NEVER, _HOPELESS = -1e30, -1e15
_SAMPLED_WORDS = 20


class Decoded(NamedTuple):
    """`words` is [clips, steps], with `END` after each caption's `lengths` words."""

    words: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, words: tf.Tensor) -> "Decoded":
        return cls(words, tf.reduce_sum(tf.cast(tf.not_equal(words, END), tf.int32), axis=-1))


class Written(NamedTuple):
    """A model's answer: each clip's best caption, and the score by which it was chosen."""

    decoded: Decoded
    score: tf.Tensor


def greedy(writer: Writer, encoded: Encoded, *, max_words: int) -> Decoded:
    reader, clips = writer.reader(), tf.shape(encoded.keys)[0]

    def step(words: tf.Tensor, ended: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        vectors = tf.gather(writer.word_vectors, words[:, -1])
        output, context, state = reader(encoded, vectors, state)
        logits = writer.logits(output, context) + _barred(writer, words)
        word = tf.where(ended, END, tf.math.top_k(logits, 1).indices[:, 0])
        return tf.concat([words, word[:, None]], axis=1), tf.equal(word, END), state

    start = tf.fill([clips, 1], END), tf.zeros([clips], tf.bool)
    words = _until_all_end(step, (*start, tf.zeros([clips, reader.cell.state_size])), max_words)[0]
    return Decoded.of(words[:, 1:])


def sample(
    writer: Writer, encoded: Encoded, draws: tf.Tensor, temperature: float = 1.0
) -> tf.Tensor:
    """Samples captions from the likeliest words of each step. The result is shaped like `draws`.

    Args:
        draws: Uniform numbers, [captions, max_words]. Each clip has equally many captions in a row.
    """
    reader, (rows, max_words) = writer.reader(), (tf.shape(draws)[0], draws.shape[1])
    count, by_step = min(_SAMPLED_WORDS, len(writer.words) - 1), tf.transpose(draws)
    # A variable that is also gathered from is copied whenever it is read whole, so read it once.
    writer = copy.copy(writer)
    writer.word_vectors = tf.convert_to_tensor(writer.word_vectors)

    def step(words: tf.Tensor, ended: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        *read, state = reader(encoded, tf.gather(writer.word_vectors, words[:, -1]), state)
        # The output layer is most of the cost, so captions that have ended skip it.
        going = tf.where(~ended)
        logits = writer.logits(*(tf.gather_nd(one, going) for one in read)) + _barred(writer, words)
        logits, options = tf.math.top_k(logits, count)
        ends = tf.cumsum(tf.nn.softmax(logits / temperature), axis=1)
        drawn = tf.gather_nd(tf.gather(by_step, tf.shape(words)[1] - 1), going)
        place = tf.reduce_sum(tf.cast(ends < drawn[:, None] * ends[:, -1:], tf.int32), axis=1)
        chosen = tf.gather(options, place, batch_dims=1)
        word = tf.tensor_scatter_nd_update(tf.fill([rows], END), going, chosen)
        return tf.concat([words, word[:, None]], axis=1), tf.equal(word, END), state

    start = tf.fill([rows, 1], END), tf.zeros([rows], tf.bool)
    words = _until_all_end(step, (*start, tf.zeros([rows, reader.cell.state_size])), max_words)[0]
    filled = tf.pad(words[:, 1:], [[0, 0], [0, max_words + 1 - tf.shape(words)[1]]])
    return tf.ensure_shape(filled, [None, max_words])


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """A caption's score is its log-probability over `length ** length_penalty`, `END` included.

    One that has ended keeps its place in the beam until better ones push it out.
    """

    size: int
    max_words: int
    length_penalty: float

    def __call__(self, writer: Writer, encoded: Encoded) -> Written:
        """A row of the loop is a place in a beam."""
        reader, clips = writer.reader(), tf.shape(encoded.keys)[0]
        rows, choices = clips * self.size, min(self.size, len(writer.words))
        firsts = tf.range(clips) * self.size

        def step(
            words: tf.Tensor, ended: tf.Tensor, state: tf.Tensor, total: tf.Tensor, score: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            vectors = tf.gather(writer.word_vectors, words[:, -1])
            output, context, state = reader(encoded, vectors, state)
            gains = tf.nn.log_softmax(writer.logits(output, context)) + _barred(writer, words)
            gains, options = tf.math.top_k(gains, choices)
            totals = total[:, None] + gains
            scores = totals / tf.cast(tf.shape(words)[1], tf.float32) ** self.length_penalty
            kept = tf.where(tf.range(choices) < 1, score[:, None], _NEVER)
            scores = tf.where(ended[:, None], kept, scores)

            score, best = tf.math.top_k(tf.reshape(scores, [clips, self.size * choices]), self.size)
            best = tf.reshape(best + firsts[:, None] * choices, [-1])
            score, source = tf.reshape(score, [-1]), best // choices
            word, total = (tf.gather(tf.reshape(table, [-1]), best) for table in (options, totals))
            # A beam that is wider than the captions so far has places with none.
            word = tf.where(tf.gather(ended, source) | (score < _HOPELESS), END, word)
            words = tf.concat([tf.gather(words, source), word[:, None]], axis=1)
            return words, tf.equal(word, END), tf.gather(state, source), total, score

        spare = tf.range(rows) % self.size > 0
        total, state = tf.where(spare, _NEVER, 0.0), tf.zeros([rows, reader.cell.state_size])
        start = (tf.fill([rows, 1], END), spare, state, total, total)
        words, *_, score = _until_all_end(step, start, self.max_words)
        return Written(Decoded.of(tf.gather(words, firsts)[:, 1:]), tf.gather(score, firsts))


def attention_of(writer: Writer, encoded: Encoded, words: tf.Tensor) -> tf.Tensor:
    """The weight of each encoded step as each of `words` is written, [clips, words, steps]."""
    reader = writer.reader()
    previous = tf.pad(tf.transpose(words)[:-1], [[1, 0], [0, 0]], constant_values=END)

    def step(carried: tuple[tf.Tensor, tf.Tensor], word: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        state, vectors = carried[0], tf.gather(writer.word_vectors, word)
        return reader(encoded, vectors, state)[2], reader.attention.weights(encoded, state)[:, 0]

    state = tf.zeros([tf.shape(words)[0], reader.cell.state_size])
    weights = tf.scan(step, previous, (state, tf.zeros_like(encoded.real, tf.float32)))[1]
    return tf.transpose(weights, [1, 0, 2])


def _barred(writer: Writer, words: tf.Tensor) -> tf.Tensor:
    """What to add to the next word's scores."""
    ids = tf.range(len(writer.words))
    first = tf.equal(tf.shape(words)[1], 1)
    return tf.where(tf.equal(ids, UNKNOWN) | (first & tf.equal(ids, END)), _NEVER, 0.0)


def _until_all_end(step: Any, start: tuple[tf.Tensor, ...], max_words: int) -> Any:
    """The loop carries the words so far, then whether each row has ended, then the rest."""
    shapes = [tf.TensorShape([None, *values.shape[1:]]) for values in start[1:]]
    return tf.while_loop(
        lambda _, ended, *rest: ~tf.reduce_all(ended),
        step,
        start,
        shape_invariants=(tf.TensorShape([None, None]), *shapes),
        maximum_iterations=max_words,
    )
