"""The member that brings added rows, and new names of classes, into a searched model."""

import functools

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.model import backbone_of
from casmas_tf.kinds.text.description import TextDescription, output_names
from casmas_tf.kinds.text.linear.features import GROUPS, OVERLAP_FIGURES
from casmas_tf.kinds.text.linear.model import items_of, texts_of
from casmas_tf.kinds.text.model.abilities import Amends
from casmas_tf.kinds.text.pretrained.heads import (
    KERNEL_SHARPNESS,
    compared_rows,
    fourier_features,
    unit_means,
)
from casmas_tf.models.member import Context
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec

FEATURES = 4096
ENCODER, WORDS = "encoder", "words"

_SHARES = (0.7, 0.3)  # Of the encoder's vector and of an early layer's mean, in a distance.
_PLAIN_FIGURES = [place for place in range(OVERLAP_FIGURES) if place not in (8, 12)]  # No idf.
_SKETCH_SCALE, _FIGURE_SCALE = 0.5, 0.7


class AddedHead(Amends):
    """Two linear maps of fixed features, which `Sums` has solved.

    The first says how probable each new class is, and the searched classes together. Those divide
    their share as the searched members say, after the second map has corrected their outputs.

    The features are a stored format. With the choice "features" as "encoder", they are random
    Fourier features of the frozen encoder's vectors. With "words" they are the hashed n-grams of
    the linear path, folded into `FEATURES` buckets. Without it, classes are only regrouped.

    The choices "slope" and "shift" calibrate the searched members, and "trust" is their weight
    against the first map.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._texts, self._target = self.description["texts"], context.objective.target
        self.source = self.choices.get("features")
        self.has_one_output = self.description["form"] == "choice" or not self._target.classes
        self.outputs = 1 if self.has_one_output else len(self._target.classes)
        membership = tf.eye(len(output_names(self.description)), self.outputs)
        self.variables["membership"] = tf.Variable(membership, trainable=False)
        self.width = FEATURES + len(context.preprocessor.columns.names) + 1
        if self.source == ENCODER:
            self.frozen_depth = len(context.preprocessor.backbone.layers)
            self.variables["frequencies"] = tf.Variable(frequencies_of(self.description))
            self.add("scales", [2 if self._texts == 1 else 1], 0.0)
        elif self._texts > 1:
            self.width += len(_PLAIN_FIGURES)
        if self.source:
            maps = 2 if float(self.choices.get("trust", 1)) < 1 else 1
            self.add("kernel", [self.width, maps * self.outputs], 0.0)
            self.add("sharpness", [self.outputs], 0.0)
        self.make_held_out()

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor | None:
        return self.features(tokens) @ self.variables["kernel"] if self.source else None

    def amended(self, searched: tf.Tensor, own: tf.Tensor | None) -> tf.Tensor:
        outputs = self._calibrated(searched)
        if own is None:
            return outputs
        maps = tf.split(own, own.shape[1] // self.outputs, axis=1)
        sharpness = self.variables["sharpness"]
        whole, *errors = (tf.concat(tf.split(one, max(self._texts - 1, 1)), 1) for one in maps)
        whole, trust = sharpness * whole, float(self.choices["trust"])
        if errors:
            outputs += errors[0] * tf.maximum(sharpness, self._certainty(outputs, sharpness))
            outputs = trust * outputs + (1 - trust) * whole
        if self.has_one_output:
            return outputs
        is_searched = tf.reduce_max(self.variables["membership"], axis=0)
        if not self._target.is_multi_label:
            mask = 1e4 * (is_searched - 1)
            outputs += _log_sum(whole + mask) - _log_sum(outputs + mask)
        return is_searched * outputs + (1 - is_searched) * whole

    def _certainty(self, outputs: tf.Tensor, sharpness: tf.Tensor) -> tf.Tensor | float:
        """With this factor, an error of one half makes even the surest answer a tie."""
        if self.has_one_output:
            return 0.0
        if self._target.is_multi_label:
            return 2 * tf.abs(outputs)
        return 2 * (tf.reduce_max(outputs, axis=1, keepdims=True) - outputs) - sharpness

    def _calibrated(self, searched: tf.Tensor) -> tf.Tensor:
        """Returns the searched members' calibrated outputs, by today's classes."""
        outputs = float(self.choices["slope"]) * searched + float(self.choices["shift"])
        if self.has_one_output:
            return outputs
        membership = self.variables["membership"]
        kept = outputs + 1e4 * (tf.reduce_max(membership, axis=1) - 1)
        most = tf.reduce_max(kept, axis=1, keepdims=True)
        return most + tf.math.log(tf.exp(kept - most) @ membership + 1e-30)

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return self.variables | self.held_out_variables

    @property
    def held_out_width(self) -> int:
        return len(self._target.classes) or 1

    # Features

    def features(self, tokens: Tokens) -> tf.Tensor:
        """Returns a row for each text or pair. A choice has a pair for each alternative."""
        if self.source == ENCODER:
            scales = tf.unstack(self.variables["scales"])
            parts = [scale * part for scale, part in zip(scales, self._parts(tokens), strict=True)]
            rows = fourier_features(tf.concat(parts, axis=1), self.variables["frequencies"])
            return _completed(rows, tokens.columns)
        items = items_of(texts_of(tokens.values, self._texts), self._texts > 1, _no_idf)
        hashes, values = items.bag.keys // GROUPS, items.normalised(items.frequencies)
        signed = values * tf.cast(1 - 2 * (hashes // FEATURES % 2), tf.float32)
        places, count = items.bag.rows * FEATURES + hashes % FEATURES, tf.shape(items.overlap)[0]
        sketch = tf.math.unsorted_segment_sum(signed, places, count * FEATURES)
        return self.word_features(tf.reshape(sketch, [-1, FEATURES]), items.overlap, tokens.columns)

    def word_features(
        self, sketch: tf.Tensor, overlap: tf.Tensor, columns: tf.Tensor | None
    ) -> tf.Tensor:
        parts = [_SKETCH_SCALE * sketch]
        if self._texts > 1:
            parts.append(_FIGURE_SCALE * tf.gather(overlap, _PLAIN_FIGURES, axis=1))
        return _completed(tf.concat(parts, axis=1), columns)

    def scales_for(self, sample: Tokens) -> np.ndarray:
        """Returns the "scales" that give the kernel a width that suits these texts."""
        if self.source != ENCODER:
            return np.zeros(0, np.float32)
        variances = [max(part.numpy().var(axis=0).sum(), 1e-3) for part in self._parts(sample)]
        shares = np.array(_SHARES if self._texts == 1 else [1])
        return np.sqrt(KERNEL_SHARPNESS * shares / variances).astype(np.float32)

    def _parts(self, tokens: Tokens) -> list[tf.Tensor]:
        vectors = compared_rows(tf.math.l2_normalize(tokens.pieces.vectors, axis=1), self._texts)
        early = max(int(self.frozen_depth or 0) // 3 - 1, 0)
        return [vectors] if self._texts > 1 else [vectors, unit_means(tokens)[:, early]]


def frequencies_of(description: TextDescription) -> np.ndarray:
    backbone = backbone_of(description["backbone"])
    size, width = backbone.vector_size, backbone.architecture["width"]
    return _frequencies(size + width if description["texts"] == 1 else 4 * size + 1)


@functools.cache
def _frequencies(inputs: int) -> np.ndarray:
    """NumPy promises the same numbers in every release only for this generator."""
    return np.random.RandomState(0).normal(size=[inputs, FEATURES // 2]).astype(np.float32)


def _no_idf(keys: tf.Tensor) -> tf.Tensor:
    return tf.ones_like(keys, tf.float32)


def _completed(rows: tf.Tensor, columns: tf.Tensor | None) -> tf.Tensor:
    return tf.concat([rows, *([] if columns is None else [columns]), tf.ones_like(rows[:, :1])], 1)


def _log_sum(logits: tf.Tensor) -> tf.Tensor:
    """`tf.reduce_logsumexp` has an op that LiteRT lacks."""
    most = tf.reduce_max(logits, axis=1, keepdims=True)
    return most + tf.math.log(tf.reduce_sum(tf.exp(logits - most), axis=1, keepdims=True))
