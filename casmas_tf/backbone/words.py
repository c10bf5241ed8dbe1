"""Reads sentences that are split into words already, and gives each word its state."""

from typing import Any

import tensorflow as tf

from casmas_tf.backbone.model import Backbone

MOST_PIECES = 8
"""Of one word. The rest of a web address or a hash would cost much time and say little."""


def word_pieces(backbone: Backbone, words: tf.Tensor) -> tf.RaggedTensor:
    """Returns the ids of each word's first pieces. A word without any gets the unknown piece."""
    # Some tokenizers have other pieces for a word that follows a space.
    ids = backbone.split(words if backbone.files.prefix.endswith(" ") else " " + words)
    splits, last = tf.cast(ids.row_splits, tf.int32), tf.size(ids.values)
    counts = splits[1:] - splits[:-1]
    return _runs(
        tf.concat([ids.values, [backbone.tokenizer.unknown]], axis=0),
        tf.where(counts > 0, splits[:-1], last),
        tf.clip_by_value(counts, 1, MOST_PIECES),
    )


def overlap_of(room: Any) -> Any:
    """Returns how many pieces two neighbouring windows of this size share."""
    return room // 4


class WordSequences:
    """A sentence that is longer than the encoder reads becomes several overlapping windows.

    Each piece takes its state from the window in which it has more context.

    Args:
        pieces: The `word_pieces` of all sentences' words in a row.
        lengths: The number of words in each sentence. It may be zero.
        questions: The ids of a text for each sentence, which each of its windows then begins with,
            as the first text of a pair. It is cut if it would take more than half of a window.

    Attributes:
        sequences: The windows.
    """

    def __init__(
        self,
        backbone: Backbone,
        pieces: tf.RaggedTensor,
        lengths: tf.Tensor,
        questions: tf.RaggedTensor | None = None,
    ) -> None:
        ahead = tf.fill(tf.shape(lengths), len(backbone.opening))
        room = backbone.max_tokens - len(backbone.opening) - len(backbone.tokenizer.after)
        if questions is not None:
            between = len(backbone.tokenizer.between)
            asked = tf.minimum(tf.cast(questions.row_lengths(), tf.int32), (room - between) // 2)
            ahead += asked + between
        room = backbone.max_tokens - ahead - len(backbone.tokenizer.after)
        overlap, splits = overlap_of(room), tf.cast(pieces.row_splits, tf.int32)
        firsts = tf.gather(splits, tf.cumsum(lengths, exclusive=True))
        sizes = tf.gather(splits, tf.cumsum(lengths)) - firsts
        stride, excess = room - overlap, tf.maximum(sizes - room, 0)
        counts = 1 + (excess + stride - 1) // stride

        sentences, numbers = _numbered(counts)
        starts = tf.minimum(numbers * tf.gather(stride, sentences), tf.gather(excess, sentences))
        widths = tf.gather(tf.minimum(sizes, room), sentences)
        ids = _runs(pieces.values, tf.gather(firsts, sentences) + starts, widths)
        if questions is None:
            self.sequences = backbone.sequences(ids)
        else:
            begins = tf.gather(tf.cast(questions.row_starts(), tf.int32), sentences)
            first = _runs(questions.values, begins, tf.gather(asked, sentences))
            self.sequences = backbone.sequences(first, ids)
        offsets = tf.cumsum(self.sequences.lengths, exclusive=True) + tf.gather(ahead, sentences)

        sentences, positions = _numbered(sizes)
        inner = tf.maximum(positions - tf.gather(overlap // 2, sentences), 0)
        numbers = inner // tf.gather(stride, sentences)
        windows = tf.minimum(numbers, tf.gather(counts - 1, sentences))
        windows += tf.gather(tf.cumsum(counts, exclusive=True), sentences)
        self._places = tf.gather(offsets - starts, windows) + positions
        self._counts = splits[1:] - splits[:-1]
        self._words, _ = _numbered(self._counts)

    def by_word(self, states: tf.Tensor) -> tf.Tensor:
        """Turns the [tokens, width] of `sequences` into [words, width], the mean of its pieces."""
        own = tf.gather(states, self._places)
        sums = tf.math.unsorted_segment_sum(own, self._words, tf.size(self._counts))
        return sums / tf.cast(self._counts, tf.float32)[:, None]

    def by_token(self, vectors: tf.Tensor) -> tf.Tensor:
        """Gives a word's vector to the tokens that give it its state, and zeros to the others."""
        own = tf.gather(vectors, self._words)
        return tf.math.unsorted_segment_sum(own, self._places, tf.size(self.sequences.ids))


def _runs(values: tf.Tensor, starts: tf.Tensor, counts: tf.Tensor) -> tf.RaggedTensor:
    splits, places = tf.raw_ops.RaggedRange(starts=starts, limits=starts + counts, deltas=1)
    return tf.RaggedTensor.from_row_splits(tf.gather(values, places), splits, validate=False)


def _numbered(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For rows of these lengths that lie end to end, returns each value's row and place in it."""
    places = tf.raw_ops.RaggedRange(starts=0, limits=counts, deltas=1).rt_dense_values
    rows = tf.searchsorted(tf.cumsum(counts), tf.range(tf.size(places)), side="right")
    return rows, places
