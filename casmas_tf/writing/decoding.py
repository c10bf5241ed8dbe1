"""Greedy decoding, sampling and beam search in the graph. Each stops once all rows have ended.

A row has at least one word, and never the unknown one.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.writing.attention import Encoded
from casmas_tf.writing.marks import END, UNKNOWN
from casmas_tf.writing.next_words import NextWords, rows_of, shapes_in_loop
from casmas_tf.writing.writer import Writer

NEVER, HOPELESS = -1e30, -1e15
_SAMPLED_WORDS = 20


class Decoded(NamedTuple):
    """`words` is [rows, steps], with `END` after each row's `lengths` words."""

    words: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, words: tf.Tensor) -> "Decoded":
        return cls(words, tf.reduce_sum(tf.cast(tf.not_equal(words, END), tf.int32), axis=-1))


class Written(NamedTuple):
    """A model's answer: each source's best words, and the score by which they were chosen."""

    decoded: Decoded
    score: tf.Tensor


class Beams(NamedTuple):
    """Several answers for each source, best first.

    Attributes:
        words: [sources, answers, steps], filled up with `END`.
        scores: [sources, answers]. A place that has no answer scores below `HOPELESS`.
    """

    words: tf.Tensor
    scores: tf.Tensor

    @property
    def best(self) -> Written:
        return Written(Decoded.of(self.words[:, 0]), self.scores[:, 0])


def greedy(decoder: NextWords, max_words: int | tf.Tensor) -> Decoded:
    def step(words: tf.Tensor, ended: tf.Tensor, state: Any) -> tuple[Any, ...]:
        logits, _, state = decoder.step(words[:, -1], state)
        logits += _barred(decoder.size, tf.shape(words)[1] == 1)
        word = tf.where(ended, END, tf.math.top_k(logits, 1).indices[:, 0])
        return tf.concat([words, word[:, None]], axis=1), tf.equal(word, END), state

    return Decoded.of(_until_all_end(step, decoder.state, max_words)[0][:, 1:])


def sample(
    writer: Writer, encoded: Encoded, draws: tf.Tensor, temperature: float = 1.0
) -> tf.Tensor:
    """Samples from the likeliest words of each step. The result is shaped like `draws`.

    Args:
        draws: Uniform numbers, [rows, max_words]. Each sequence has equally many adjacent rows.
    """
    reader, (rows, max_words) = writer.reader(), (tf.shape(draws)[0], draws.shape[1])
    count, by_step = min(_SAMPLED_WORDS, len(writer.words) - 1), tf.transpose(draws)
    writer = writer.for_loop()

    def step(words: tf.Tensor, ended: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        *read, _, state = reader(encoded, tf.gather(writer.word_vectors, words[:, -1]), state)
        # The output layer is most of the cost, so rows that have ended skip it.
        going = tf.where(~ended)
        logits = writer.logits(*(tf.gather_nd(one, going) for one in read))
        logits += _barred(len(writer.words), tf.shape(words)[1] == 1)
        logits, options = tf.math.top_k(logits, count)
        ends = tf.cumsum(tf.nn.softmax(logits / temperature), axis=1)
        drawn = tf.gather_nd(tf.gather(by_step, tf.shape(words)[1] - 1), going)
        place = tf.reduce_sum(tf.cast(ends < drawn[:, None] * ends[:, -1:], tf.int32), axis=1)
        chosen = tf.gather(options, place, batch_dims=1)
        word = tf.tensor_scatter_nd_update(tf.fill([rows], END), going, chosen)
        return tf.concat([words, word[:, None]], axis=1), tf.equal(word, END), state

    words = _until_all_end(step, tf.zeros([rows, reader.cell.state_size]), max_words)[0]
    filled = tf.pad(words[:, 1:], [[0, 0], [0, max_words + 1 - tf.shape(words)[1]]])
    return tf.ensure_shape(filled, [None, max_words])


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """An answer's score is its log-probability over `length ** length_penalty`, `END` included.

    One that has ended keeps its place in the beam until better ones push it out.

    Attributes:
        max_words: The most words of an answer, for all sources or for each.
    """

    size: int
    max_words: int | tf.Tensor
    length_penalty: float
    min_words: int = 1

    def __call__(self, decoder: NextWords) -> Beams:
        """The decoder has a row for each place in each source's beam."""
        sources, choices = rows_of(decoder.state) // self.size, min(self.size, decoder.size)
        offsets = tf.repeat(tf.range(sources) * self.size * choices, self.size)
        most = tf.repeat(tf.broadcast_to(self.max_words, [sources]), self.size)
        only_first = tf.constant([0.0] + [NEVER] * (choices - 1))

        def step(
            words: tf.Tensor, ended: tf.Tensor, state: Any, total: tf.Tensor, score: tf.Tensor
        ) -> tuple[Any, ...]:
            length = tf.shape(words)[1]
            logits, _, state = decoder.step(words[:, -1], state)
            gains = tf.nn.log_softmax(logits) + _barred(decoder.size, length <= self.min_words)
            gains, options = tf.math.top_k(gains, choices)
            scores = totals = total[:, None] + gains
            if self.length_penalty:
                scores /= tf.cast(length, tf.float32) ** self.length_penalty
            scores = tf.where(ended[:, None], score[:, None] + only_first, scores)

            score, best = tf.math.top_k(tf.reshape(scores, [-1, self.size * choices]), self.size)
            score, best = tf.reshape(score, [-1]), tf.reshape(best, [-1]) + offsets
            word, total = (tf.gather(tf.reshape(table, [-1]), best) for table in (options, totals))
            parent = best // choices
            words, ended, state = tf.nest.map_structure(
                lambda by_row: tf.gather(by_row, parent), (words, ended, state)
            )
            # A beam that is wider than the answers so far has places with none.
            word = tf.where(ended | (score < HOPELESS), END, word)
            ended = tf.equal(word, END) | (length >= most)
            return tf.concat([words, word[:, None]], axis=1), ended, state, total, score

        total = tf.where(tf.range(sources * self.size) % self.size > 0, NEVER, 0.0)
        words, *_, score = _until_all_end(step, decoder.state, None, total, total)
        words = tf.reshape(words[:, 1:], [sources, self.size, tf.shape(words)[1] - 1])
        return Beams(words, tf.reshape(score, [-1, self.size]))


def _barred(size: int, must_go_on: tf.Tensor) -> tf.Tensor:
    """What to add to the next word's scores."""
    never = np.zeros([2, size], np.float32)
    never[:, UNKNOWN] = never[1, END] = NEVER
    return tf.where(must_go_on, never[1], never[0])


def _until_all_end(
    step: Any, state: Any, max_words: int | tf.Tensor | None, *of_rows: tf.Tensor
) -> Any:
    """The loop carries the words so far, whether each row has ended, the state, and `of_rows`."""
    rows, by_row = rows_of(state), tf.TensorShape([None])
    shapes = tf.TensorShape([None, None]), by_row, shapes_in_loop(state), *[by_row] * len(of_rows)
    return tf.while_loop(
        lambda _, ended, *rest: ~tf.reduce_all(ended),
        step,
        (tf.fill([rows, 1], END), tf.zeros([rows], tf.bool), state, *of_rows),
        shape_invariants=shapes,
        maximum_iterations=max_words,
    )
