"""A linear layer over TF-IDF features."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.linear import features
from casmas_tf.kinds.text.linear.features import GROUPS, OVERLAP_FIGURES, WORD_GROUP, Bag, Pairs


class Texts(NamedTuple):
    """The words of `count` texts, end to end. Word `i` belongs to the text `owners[i]`.

    Attributes:
        columns: The features of each example's further columns, if there are any.
        alternatives: How many pairs each example makes. Those of one alternative are together.
    """

    owners: tf.Tensor
    words: tf.Tensor
    count: tf.Tensor
    columns: tf.Tensor | None = None
    alternatives: int = 1


class Items(NamedTuple):
    """Each row's distinct hashed items, their `frequencies`, and a pair's `overlap` figures."""

    bag: Bag
    frequencies: tf.Tensor
    overlap: tf.Tensor

    def normalised(self, values: tf.Tensor) -> tf.Tensor:
        """Scales a value for each item, so that each group of a row has the length 1."""
        groups = WORD_GROUP * self.bag.rows + self.bag.keys % GROUPS
        count = WORD_GROUP * tf.shape(self.overlap)[0]
        squares = tf.math.unsorted_segment_sum(values**2, groups, count)
        return tf.math.divide_no_nan(values, tf.gather(tf.sqrt(squares), groups))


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
    return Texts(owners, words.flat_values, tf.size(ends, tf.int64), columns, max(texts - 1, 1))


def items_of(texts: Texts, is_pair: bool, word_idf: Callable[[tf.Tensor], tf.Tensor]) -> Items:
    """`word_idf` weighs the words that the texts of a pair share, given their keys."""
    if is_pair:
        pairs = Pairs(*texts[:3])
        bag = pairs.items()
        return Items(bag, tf.ones_like(bag.keys, tf.float32), pairs.overlap(word_idf))
    bag, counts = features.counted(features.text_items(texts.owners, texts.words))
    return Items(bag, 1 + tf.math.log(counts), tf.zeros([texts.count, 0]))


class LinearPath:
    """Computes `features @ kernel + bias`, with a feature for each of `size` hashed items.

    An item is weighted by (1 + log count) * idf, and each group of a row is scaled to length 1.
    """

    inverse_penalties: Sequence[float] = (0.25, 1.0, 4.0, 16.0)
    """The strengths of the L2 penalty that a fit tries, in turn."""

    def __init__(self, *, is_pair: bool, outputs: int, size: int, columns: int = 0) -> None:
        self.is_pair, self.outputs, self.size, self.columns = is_pair, outputs, size, columns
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
    def for_texts(cls, batches: Sequence[Texts], *, is_pair: bool, outputs: int, most: int) -> Self:
        """Makes an unfitted model, whose features are the `most` items of the most examples.

        An item of only one example is never kept, since its key would confirm a guessed word.
        """
        keys, counts, rows = np.zeros(1, np.int64), np.zeros(1), 0
        holders: np.ndarray = np.zeros(1)
        for texts in batches:
            pairs = Pairs(*texts[:3]) if is_pair else None
            bags = [pairs.items(), pairs.words()] if pairs else [features.text_items(*texts[:2])]
            size = int(texts.count) // (2 if is_pair else 1)
            new = held = _distinct_keys(bags, size)
            if texts.alternatives > 1:
                held = _distinct_keys(bags, size // texts.alternatives)
            before = len(keys)
            keys, places = np.unique(np.concatenate([keys, new]), return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.ones(len(new))]).astype(float)
            held = np.r_[places[:before], np.searchsorted(keys, held)]
            holders = np.bincount(held, np.r_[holders, np.ones(len(held) - before)])
            rows += size
        order = np.argsort(-counts, kind="stable")
        kept = np.sort(order[holders[order] > 1][:most]) if holders.max() > 1 else np.zeros(1, int)
        columns = 0 if batches[0].columns is None else batches[0].columns.shape[1]
        model = cls(is_pair=is_pair, outputs=outputs, size=len(kept), columns=columns)
        model.variables["keys"].assign(keys[kept])
        model.variables["idf"].assign(1 + np.log((1 + rows) / (1 + counts[kept])))
        return model

    @property
    def weights(self) -> list[tf.Variable]:
        """The variables that an export needs."""
        return list(self.variables.values())

    def __call__(self, texts: Texts) -> tf.Tensor:
        """Returns [texts or pairs, outputs]."""
        return self.outputs_of(self.features(texts))

    def outputs_of(self, found: Features) -> tf.Tensor:
        _, kernel, figure_kernel, bias, _ = self.variables.values()
        products = tf.gather(kernel, found.columns) * found.values[:, None]
        outputs = tf.math.unsorted_segment_sum(products, found.rows, tf.shape(found.figures)[0])
        return outputs + bias + (found.figures @ figure_kernel if figure_kernel.shape[0] else 0.0)

    def features(self, texts: Texts) -> Features:
        return self.features_of(self.items(texts), texts.columns)

    def items(self, texts: Texts) -> Items:
        def word_idf(keys: tf.Tensor) -> tf.Tensor:
            return self._lookup(keys, tf.reduce_max(self.variables["idf"]))[1]

        return items_of(texts, self.is_pair, word_idf)

    def features_of(self, items: Items, columns: tf.Tensor | None) -> Features:
        places, idf = self._lookup(items.bag.keys, 0.0)
        values = items.normalised(items.frequencies * idf)
        return Features(items.bag.rows, places, values, figures_of(items, columns, self.columns))

    def _lookup(self, keys: tf.Tensor, unknown: tf.Tensor | float) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each key's column and idf. A key that is no feature gets the idf `unknown`."""
        # After one gather from a variable itself, TensorFlow would copy it at every whole read.
        known, idf = (self.variables[name].read_value() for name in ("keys", "idf"))
        columns = tf.minimum(tf.searchsorted(known, keys), self.size - 1)
        return columns, tf.where(
            tf.gather(known, columns) == keys, tf.gather(idf, columns), unknown
        )


def _distinct_keys(bags: Sequence[Bag], size: int) -> np.ndarray:
    """Returns each key once for each row that has it. Rows that lie `size` apart count as one."""
    return np.concatenate([features.counted(Bag(b.rows % size, b.keys))[0].keys for b in bags])


def figures_of(items: Items, columns: tf.Tensor | None, count: int) -> tf.Tensor:
    """Returns the overlap figures, and then the `count` features of the further columns."""
    if not count:
        return items.overlap
    blank = tf.zeros([tf.shape(items.overlap)[0], count])
    return tf.concat([items.overlap, blank if columns is None else columns], axis=1)
