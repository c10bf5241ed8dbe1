"""The network of a task whose rows each have a picture, such as questions about pictures."""

import math

import numpy as np
import tensorflow as tf

from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.reference.attention import normalized
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.text.description import output_names
from casmas_tf.kinds.text.ensemble.network import WordNetwork
from casmas_tf.kinds.text.ensemble.words import Words
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec

_SAMPLE = 512
_MATCHES = 4  # How many dot products compare the words with the picture.
_BAG_SCALE = 2.5  # The mean of a question's unit vectors is so many times shorter than one.
_NARROW_FEATURES = 256


class PictureNetwork(WordNetwork):
    """The text attends to the picture's places, and what it finds is compared with its words.

    Those are read as a bag, and the text's vector gates the result. So a "not" can reverse a match
    without hiding from the gradient which word has matched.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        grids, size = context.preprocessor.columns.grids, 2 * self.units
        self._places, self._features = grids.places, grids.width
        self.variables["picture_mean"] = tf.Variable(tf.zeros([grids.width]), trainable=False)
        self.variables["picture_scale"] = tf.Variable(tf.ones([grids.width]), trainable=False)
        self.add_dense("picture", grids.width, size)
        self.add("place_codes", [grids.places, size], 0.1)
        self.add_dense("asking", size, 2 * size)
        self.add_dense("bag", self.encoder.input_size, size)
        self.add_dense("answer", 2 * size, len(output_names(self.description)))

    def start(self, task: Task) -> None:
        """Centres the features. One that hardly varies is not magnified."""
        super().start(task)
        rows = tf.constant(sample_evenly(task.size("train"), _SAMPLE))
        features = task.examples["train"].inputs(rows).pictures.numpy().astype(np.float32)
        spread = features.std(axis=(0, 1))
        self.variables["picture_mean"].assign(features.mean(axis=(0, 1)))
        self.variables["picture_scale"].assign(2 / (spread + spread.mean() + 1e-6))

    def head(self, words: Words, pooled: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        weights, size, seeds = self.variables, 2 * self.units, split_seed(seed, 2)
        features = (tf.cast(words.pictures, tf.float32) - weights["picture_mean"]) * weights[
            "picture_scale"
        ]
        # One mask serves all places, since drawing one for each would be most of a step's cost.
        features *= dropout(tf.ones_like(features[:, :1]), self._dropout, seeds[0])
        places = self.dense("picture", tf.reshape(features, [-1, self._features]))
        places = tf.reshape(places, [-1, self._places, size]) + weights["place_codes"]
        query, gate = tf.split(self.dense("asking", normalized(pooled)), 2, axis=1)
        shares = tf.nn.softmax(tf.reduce_sum(places * query[:, None], axis=2) / size)
        seen = normalized(tf.reduce_sum(shares[..., None] * places, axis=1))

        vectors = normalized(self.inputs(words))
        bag = self.dense("bag", _BAG_SCALE * words.mean(vectors, tf.ones_like(vectors[:, :1])))
        parts = math.gcd(size, _MATCHES)
        matches = tf.reduce_sum(tf.reshape(seen * bag, [-1, parts, size // parts]), axis=2)
        matches = tf.tile(matches, [1, size // parts]) / math.sqrt(size / parts)
        answer = self.dense("answer", matches * tf.tanh(gate), seen * gate)
        return super().head(words, pooled, seeds[1]) + answer

    @property
    def rate_scales(self) -> dict[str, float]:
        """Adam moves every weight alike, so wide features would saturate the first layer."""
        return super().rate_scales | {"picture_kernel": min(_NARROW_FEATURES / self._features, 1.0)}

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        grids = task.preprocessor.columns.grids
        products = grids.places * grids.width * (2 * int(spec["choices"]["units"]) + 50)
        return super().seconds_an_example(task, spec) + 0.1e-9 * products
