"""The features of numbers, categories and pictures, in ops that an export can hold."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.data.words import composes
from casmas_tf.kinds.text.data.fields import Fields, picture_in
from casmas_tf.kinds.text.description import TextDescription, further_columns
from casmas_tf.pictures.files import Picture
from casmas_tf.pictures.grids import Grids
from casmas_tf.preprocessing.composing import composed
from casmas_tf.preprocessing.readers import Tokens

# A step of Adam moves a weight by only the learning rate, and a column has few weights.
HEAD_SCALE = 5.0


class ColumnFeatures:
    """Turns a row's further columns into features from 0 to 1.

    A number gets a flag for "missing", and a ramp between each two of its training quantiles
    (Gorishniy et al. 2022). So neither its scale nor an outlier matters, and even the linear path
    can follow a curve. A category is one-hot, and an unknown one is all zeros.

    Attributes:
        names: What each feature stands for.
        inputs: The inputs that the columns add to the export's signature, except a picture.
        grids: What makes a picture's features, if the rows have pictures.
    """

    def __init__(self, description: TextDescription) -> None:
        self._numeric = description.get("quantiles", [])
        self._categorical = description.get("categories", [])
        self._composes = composes(description)
        columns = itertools.chain(*further_columns(description))
        levels = [*(range(len(edges)) for edges in self._numeric), *self._categorical]
        self.names = [
            f"{name}={one}" for name, own in zip(columns, levels, strict=True) for one in own
        ]
        specs = {
            "numbers": tf.TensorSpec([None, len(self._numeric)], tf.float32),
            "categories": tf.TensorSpec([None, len(self._categorical)], tf.string),
        }
        self.inputs = {name: spec for name, spec in specs.items() if spec.shape[1]}
        self.grids = Grids(description["pictures"]) if "pictures" in description else None
        self._table: tf.Tensor | None = None

    def prepare(self, rows: Sequence[Fields], pictures: Sequence[Picture]) -> tf.Tensor:
        """Returns these rows as `compact` does, followed by each picture's place in a table."""
        compact = self.compact(**self.as_inputs(rows)) if self.names else tf.zeros([len(rows), 0])
        if not self.grids:
            return compact
        self._table = tf.constant(self.grids.table(pictures))
        places: dict[Picture | None, float] = {
            picture: float(place) for place, picture in enumerate(pictures)
        }
        return tf.concat([compact, [[places[picture_in(row)]] for row in rows]], axis=1)

    def as_inputs(self, rows: Sequence[Fields]) -> dict[str, tf.Tensor]:
        """Returns the `inputs` for these rows."""
        count = len(self._numeric)
        values = {
            "numbers": np.array([[float(one or "nan") for one in row[:count]] for row in rows]),
            "categories": [row[count : count + len(self._categorical)] for row in rows],
        }
        return {name: tf.constant(values[name], spec.dtype) for name, spec in self.inputs.items()}

    def compact(self, numbers: tf.Tensor = None, categories: tf.Tensor = None) -> tf.Tensor:
        """Returns [rows, columns], with each category as its position, or -1 if it is unknown."""
        columns = tf.unstack(numbers, axis=1) if self._numeric else []
        if self._categorical and self._composes:
            categories = composed(categories)
        for place, own in enumerate(self._categorical):
            values = tf.strings.lower(tf.strings.strip(categories[:, place]), encoding="utf-8")
            known = tf.strings.lower(own, encoding="utf-8")
            same = tf.cast(tf.equal(values[:, None], known), tf.float32)
            columns.append(tf.reduce_max(same * tf.range(1.0, same.shape[1] + 1), axis=1) - 1)
        return tf.stack(columns, axis=1)

    def __call__(self, compact: tf.Tensor) -> tf.Tensor:
        """Returns the features [rows, names]."""
        features, count = [], len(self._numeric)
        for place, quantiles in enumerate(self._numeric):
            values, edges = compact[:, place, None], np.array(quantiles, np.float32)
            missing = tf.math.is_nan(values)
            filled = tf.where(missing, edges[len(edges) // 2], values)
            ramps = (filled - edges[:-1]) / np.diff(edges)
            features += [tf.cast(missing, tf.float32), tf.clip_by_value(ramps, 0, 1)]
        for place, own in enumerate(self._categorical, start=count):
            # Not `tf.one_hot`, because ONNX takes its -1 for the last category.
            is_own = compact[:, place, None] == tf.range(len(own), dtype=tf.float32)
            features.append(tf.cast(is_own, tf.float32))
        return tf.concat(features, axis=1)

    def added_to(self, tokens: Tokens, compact: tf.Tensor, files: tf.Tensor = None) -> Tokens:
        """Returns the tokens with their rows' features. An export gives the pictures' `files`."""
        if self.grids and files is not None:
            tokens = tokens._replace(pictures=self.grids(files))
        elif self.grids:
            with tf.device("CPU:0"):
                pictures = tf.gather(self._table, tf.cast(compact[:, -1], tf.int32))
            tokens = tokens._replace(pictures=pictures)
        return tokens._replace(columns=self(compact)) if self.names else tokens
