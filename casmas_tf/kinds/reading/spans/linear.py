"""The linear path for spans."""

from types import MappingProxyType

import tensorflow as tf

from casmas_tf.kinds.reading.member import ReadingMember
from casmas_tf.kinds.reading.space import LINEAR_ROWS, ROLES
from casmas_tf.kinds.reading.spans.matching import FEATURES, Matching
from casmas_tf.kinds.reading.spans.objective import Spans
from casmas_tf.kinds.reading.spans.roles import ASK_ROWS, LENGTHS, span_outputs
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec


class LinearSpans(ReadingMember):
    """Weighs the matching features, and each token's spelling crossed with what is asked."""

    feeds = (Spans,)
    usual = MappingProxyType({"most_features": LINEAR_ROWS})

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.add("spelling_weights", [int(self._choices["most_features"]), ROLES], 0.0)
        self.add("feature_kernel", [self._feature_count, ROLES], 0.0)
        self.add("asked_kernels", [ASK_ROWS, self._feature_count, ROLES], 0.0)
        self.add("length_weights", [ASK_ROWS, LENGTHS], 0.0)

    def __call__(self, read: Matching, seed: tf.Tensor | None = None) -> tf.Tensor:
        asks = tf.pad(read.asks, [[0, 0], [1, 0]], constant_values=1)
        spellings = tf.gather(read.spellings, read.words.places[: read.tokens])
        keys = spellings[:, :, None] * 1009 + tf.gather(asks, read.owners)[:, None]
        roles = tf.reduce_sum(self.rows("spelling_weights", keys), axis=[1, 2]) / 2
        kernels = self.variables["feature_kernel"] + self.rows("asked_kernels", asks[:, 1]) / 3
        roles += read.unpadded(read.padded(self._features(read)) @ kernels)
        lengths = tf.reduce_sum(self.rows("length_weights", asks[:, :2]), axis=1)
        return span_outputs(read, roles, lengths, self.description)

    @property
    def _feature_count(self) -> int:
        return FEATURES

    def _features(self, read: Matching) -> tf.Tensor:
        return read.features

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return task.description["mean_tokens"] * 40e-6
