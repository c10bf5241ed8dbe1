"""Cuts tokenized passages into overlapping windows."""

from typing import NamedTuple

import tensorflow as tf

from casmas_tf.kinds.reading.preprocessor import joined


class Windows(NamedTuple):
    """The windows of some passages, in order. Each passage has at least one.

    Attributes:
        owners: Each window's passage.
        firsts: The place of its first token among the tokens of all passages.
        texts: Its tokens, with tabs between them.
        limits: [windows, 3]. A span may start from the first of these tokens up to the second, and
            must end before the third. Windows overlap, but each start belongs to only one.
    """

    owners: tf.Tensor
    firsts: tf.Tensor
    texts: tf.Tensor
    limits: tf.Tensor


def windows_of(words: tf.RaggedTensor, size: int) -> Windows:
    """Neighbours share a third of their tokens, mostly after the last start of the earlier one."""
    overlap, counts = size // 3, tf.cast(words.row_lengths(), tf.int32)
    stride, margin = size - overlap, overlap // 3
    how_many = 1 + (tf.maximum(counts - size, 0) + stride - 1) // stride
    numbered = tf.ragged.range(how_many)
    numbers, owners = numbered.values, tf.cast(numbered.value_rowids(), tf.int32)
    lengths = tf.minimum(tf.gather(counts, owners) - numbers * stride, size)
    firsts = tf.gather(tf.cumsum(counts, exclusive=True), owners) + numbers * stride
    is_last = numbers + 1 == tf.gather(how_many, owners)
    limits = [
        tf.where(numbers > 0, margin, 0),
        tf.where(is_last, lengths, margin + stride),
        lengths,
    ]
    texts = joined(tf.gather(words.values, tf.ragged.range(firsts, firsts + lengths)))
    return Windows(owners, firsts, texts, tf.stack(limits, axis=1))
