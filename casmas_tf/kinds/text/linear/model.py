"""A linear layer over TF-IDF features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.linear import features
from casmas_tf.kinds.text.linear.features import GROUPS, OVERLAP_FIGURES, WORD_GROUP, Bag, Pairs


class Texts(NamedTuple):
    """The words of `count` texts, end to end. Word `i` belongs to the text `owners[i]`.

    Attributes:
        columns: The features of each example's further columns, if there are any.
    """

    owners: tf.Tensor
    words: tf.Tensor
    count: tf.Tensor
    columns: tf.Tensor | None = None


class Features(NamedTuple):
    """The entries of a sparse matrix, and the dense `figures` of pairs and of further columns."""

    rows: tf.Tensor
    columns: tf.Tensor
    values: tf.Tensor
    figures: tf.Tensor


def texts_of(words: tf.RaggedTensor, texts: int, columns: tf.Tensor | None = None) -> Texts:
    """Arranges examples of several `texts` as pairs. A choice has a pair for each alternative."""
    if texts > 2:
        size = words.nrows() // texts
        words = tf.concat([words[:size]] * (texts - 1) + [words[size:]], axis=0)
    ends = words.row_splits[1:]
    places = tf.range(tf.size(words.flat_values, tf.int64))
    owners = tf.searchsorted(ends, places, side="right", out_type=tf.int64)
    return Texts(owners, words.flat_values, tf.size(ends, tf.int64), columns)


class LinearPath:
    """Computes `features @ kernel + bias`, with a feature for each of `size` hashed items.

    An item is weighted by (1 + log count) * idf, and each group of a row is scaled to length 1.
    """

    def __init__(self, *, is_pair: bool, outputs: int, size: int, columns: int = 0) -> None:
        self.is_pair, self.size, self.columns = is_pair, size, columns
        figures = columns + (OVERLAP_FIGURES if is_pair else 0)
        shapes = {
            "idf": [size],
            "kernel": [size, outputs],
            "figure_kernel": [figures, outputs],
            "bias": [outputs],
        }
        self.variables = {n: tf.Variable(tf.zeros(shape), name=n) for n, shape in shapes.items()}
        self.variables["keys"] = tf.Variable(tf.zeros([size], tf.int64), name="keys")

    @classmethod
    def for_texts(
        cls, batches: Sequence[Texts], *, is_pair: bool, outputs: int, most: int
    ) -> "LinearPath":
        """Makes an unfitted model, whose features are the `most` items of the most examples."""
        keys, counts, rows = np.zeros(1, np.int64), np.zeros(1), 0
        for texts in batches:
            pairs = Pairs(*texts[:3]) if is_pair else None
            bags = [pairs.items(), pairs.words()] if pairs else [features.text_items(*texts[:2])]
            new = np.concatenate([features.counted(bag)[0].keys for bag in bags])
            keys, places = np.unique(np.concatenate([keys, new]), return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.ones(len(new))]).astype(float)
            rows += int(texts.count) // (2 if is_pair else 1)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, max(1, np.sum(counts > 1)))])
        columns = 0 if batches[0].columns is None else batches[0].columns.shape[1]
        model = cls(is_pair=is_pair, outputs=outputs, size=len(kept), columns=columns)
        model.variables["keys"].assign(keys[kept])
        model.variables["idf"].assign(1 + np.log((1 + rows) / (1 + counts[kept])))
        return model

    def __call__(self, texts: Texts) -> tf.Tensor:
        """Returns [texts or pairs, outputs]."""
        found, (_, kernel, figure_kernel, bias, _) = self.features(texts), self.variables.values()
        products = tf.gather(kernel, found.columns) * found.values[:, None]
        outputs = tf.math.unsorted_segment_sum(products, found.rows, tf.shape(found.figures)[0])
        return outputs + bias + (found.figures @ figure_kernel if figure_kernel.shape[0] else 0.0)

    def features(self, texts: Texts) -> Features:
        found = self._of_words(texts)
        if not self.columns:
            return found
        blank = tf.zeros([tf.shape(found.figures)[0], self.columns])
        columns = blank if texts.columns is None else texts.columns
        return found._replace(figures=tf.concat([found.figures, columns], axis=1))

    def _of_words(self, texts: Texts) -> Features:
        if self.is_pair:
            pairs = Pairs(*texts[:3])
            rarest = tf.reduce_max(self.variables["idf"])
            figures = pairs.overlap(lambda keys: self._lookup(keys, rarest)[1])
            return self._tf_idf(pairs.items(), 1.0, figures)
        items, counts = features.counted(features.text_items(texts.owners, texts.words))
        return self._tf_idf(items, 1 + tf.math.log(counts), tf.zeros([texts.count, 0]))

    def _tf_idf(self, items: Bag, frequencies: tf.Tensor | float, figures: tf.Tensor) -> Features:
        columns, idf = self._lookup(items.keys, 0.0)
        values, groups = frequencies * idf, WORD_GROUP * items.rows + items.keys % GROUPS
        squares = tf.math.unsorted_segment_sum(values**2, groups, WORD_GROUP * tf.shape(figures)[0])
        values = tf.math.divide_no_nan(values, tf.gather(tf.sqrt(squares), groups))
        return Features(items.rows, columns, values, figures)

    def _lookup(self, keys: tf.Tensor, unknown: tf.Tensor | float) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each key's column and idf. A key that is no feature gets the idf `unknown`."""
        # After one gather from a variable itself, TensorFlow would copy it at every whole read.
        known, idf = (self.variables[name].read_value() for name in ("keys", "idf"))
        columns = tf.minimum(tf.searchsorted(known, keys), self.size - 1)
        return columns, tf.where(
            tf.gather(known, columns) == keys, tf.gather(idf, columns), unknown
        )
