"""The members for spans that are a head on the frozen encoder, or a fine-tuned slice of it."""

import tensorflow as tf

from casmas_tf.backbone.model import Sequences
from casmas_tf.cells.dropout import dropout
from casmas_tf.kinds.reading.space import ROLES
from casmas_tf.kinds.reading.spans.linear import LinearSpans
from casmas_tf.kinds.reading.spans.matching import FEATURES, MIDDLE_LAYER, SIMILARITIES, Matching
from casmas_tf.kinds.reading.spans.objective import Spans
from casmas_tf.kinds.reading.spans.roles import ASK_ROWS, LENGTHS, span_outputs
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.search.racing import LINEAR_EPOCHS, fit_by_adam
from casmas_tf.spaces.model_spec import MemberSpec

_STATE_SCALE = 0.04  # Adam moves every weight alike, and the states are many.
_DROPOUT = 0.1
_DIRECT_SCALE = 5.0  # At a fine-tuning's rate, weights of the size of a linear path's take long.


class FrozenSpans(LinearSpans):
    """The linear path, with each word's frozen state and its cosines with the question's states."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.frozen_depth = len(context.preprocessor.backbone.layers)

    def fit(self, task: Task) -> History:
        """The choice "examples" says how many there is time to encode.

        Each epoch draws other examples, and encodes those again whose states were not kept.
        """
        if "examples" not in self.choices:
            return fit_by_adam(task)
        encodings = 1 + (LINEAR_EPOCHS - 1) * (1 - task.preprocessor.kept_share)
        return fit_by_adam(task, max(int(int(self.choices["examples"]) / encodings), 1))

    @property
    def _feature_count(self) -> int:
        return FEATURES + SIMILARITIES + self.description["backbone"]["architecture"]["width"]

    def _features(self, read: Matching) -> tf.Tensor:
        states = _STATE_SCALE * read.states[MIDDLE_LAYER][: read.tokens]
        return tf.concat([read.features, read.similarities, states], axis=1)

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return 3 * super().seconds_an_example(task, spec)


class TunedSpans(TunedMember):
    """Reads the question and the window as one sequence.

    A few thousand questions are too few to teach an encoder to match words. So a projection of the
    matching features is added to the window's tokens below the trained layers, and the head weighs
    those features too. The projection's bias tells the window from the question, which the segment
    vectors of a sentence encoder may not.
    """

    feeds = (Spans,)

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        width = self.backbone.architecture["width"]
        self.add("match_kernel", [FEATURES, width], 0.0)
        self.add("match_bias", [width], 0.0)
        self.add("head_kernel", [width + FEATURES, ROLES], 0.0)
        self.add("head_bias", [ROLES], 0.0)
        self.add("length_weights", [ASK_ROWS, LENGTHS], 0.0)

    def sequences(self, read: Matching) -> Sequences:
        return read.together.sequences

    def __call__(self, read: Matching, seed: tf.Tensor | None = None) -> tf.Tensor:
        words = read.together
        states = self.layers(words.sequences, words.by_token(self.dense("match", read.features)))
        states = dropout(words.by_word(states), _DROPOUT, seed)
        roles = self.dense("head", states, _DIRECT_SCALE * read.features)
        rows = tf.pad(read.asks[:, :1], [[0, 0], [1, 0]], constant_values=1) % ASK_ROWS
        lengths = tf.reduce_sum(tf.gather(self.variables["length_weights"], rows), axis=1)
        return span_outputs(read, roles, _DIRECT_SCALE * lengths, self.description)

    @classmethod
    def tokens_an_example(cls, task: Task) -> float:
        return task.preprocessor.mean_pieces
