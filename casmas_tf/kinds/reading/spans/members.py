"""The linear path and the network that score the spans of a window.

Each gives a token five scores: for being a span's first token, its last, any of its tokens, the
token before it, and the token after it. A span also gets a score for its length.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.alignment import attended, compared
from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, Encoder
from casmas_tf.cells.products import multiply
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.parts import Part
from casmas_tf.kinds.reading.space import LINEAR_ROWS, ROLES
from casmas_tf.kinds.reading.spans.matching import FEATURES, SIMILARITIES, Matching
from casmas_tf.spaces.model_spec import Choices

_LENGTH_GROUPS = (1, 2, 3, 4, 6, 9, 14)
_LENGTHS, _ASK_ROWS = len(_LENGTH_GROUPS) + 1, 61
_VECTOR_LIMIT, _INSIDE_SCALE = 0.15, 0.3
_PROJECTED_LAYER = 1  # An encoder's last layer is fitted to its own pretraining task.


def span_outputs(
    read: Matching, roles: tf.Tensor, lengths: tf.Tensor, description: ReadingDescription
) -> tf.Tensor:
    """Folds the five scores into one for each start and one for each end, and adds the lengths'.

    Returns [questions, 2 * window + longest answer].
    """
    rows = read.padded(roles)
    rows = tf.pad(rows, [[0, 0], [1, read.size + 1 - tf.shape(rows)[1]], [0, 0]])
    first, last, inside, before, after = tf.unstack(rows, ROLES, axis=2)
    sums = _INSIDE_SCALE * tf.cumsum(inside, axis=1)
    starts = first[:, 1:-1] + before[:, :-2] - sums[:, :-2]
    ends = last[:, 1:-1] + after[:, 2:] + sums[:, 1:-1]
    groups = np.searchsorted(_LENGTH_GROUPS, np.arange(description["longest_answer"]) + 1)
    outputs = tf.concat([starts, ends, tf.gather(lengths, groups, axis=1)], axis=1)
    return tf.ensure_shape(outputs, [None, 2 * read.size + len(groups)])


class LinearSpans(Part):
    """Weighs the matching features, and each token's spelling crossed with what is asked."""

    def __init__(self, description: ReadingDescription, choices: Choices) -> None:
        super().__init__(seed=0)
        self._description = description
        self.add("spelling_weights", [int(choices.get("most_features", LINEAR_ROWS)), ROLES], 0.0)
        self.add("feature_kernel", [FEATURES, ROLES], 0.0)
        self.add("asked_kernels", [_ASK_ROWS, FEATURES, ROLES], 0.0)
        self.add("length_weights", [_ASK_ROWS, _LENGTHS], 0.0)

    def bind(self, read: Matching, seed: tf.Tensor | None = None) -> Deferred:
        asks = tf.pad(read.asks, [[0, 0], [1, 0]], constant_values=1)
        spellings = tf.gather(read.spellings, read.words.places[: read.tokens])
        keys = spellings[:, :, None] * 1009 + tf.gather(asks, read.owners)[:, None]
        roles = tf.reduce_sum(self.rows("spelling_weights", keys), axis=[1, 2]) / 2
        kernels = self.variables["feature_kernel"] + self.rows("asked_kernels", asks[:, 1]) / 3
        roles += read.unpadded(read.padded(read.features) @ kernels)
        lengths = tf.reduce_sum(self.rows("length_weights", asks[:, :2]), axis=1)
        outputs = span_outputs(read, roles, lengths, self._description)
        return lambda architecture: outputs


class SpanNetwork(Part):
    """One bidirectional encoder reads the window and the question, which are then aligned.

    Words are hashed, so the weights suit any task. `space.py` explains the choices.
    """

    encoder: Encoder

    def __init__(
        self, description: ReadingDescription, choices: Choices, encoder: Encoder, seed: int
    ) -> None:
        super().__init__(seed, encoder)
        self._description, self._choices = description, choices
        width, size, self._frozen = (
            encoder.input_size,
            int(choices["units"]),
            "encoder" in description,
        )
        features = FEATURES + (SIMILARITIES if self._frozen else 0)
        self.add("spelling_vectors", [int(choices["vectors"]), width], _VECTOR_LIMIT)
        self.add("ask_vectors", [4 * _ASK_ROWS, width], _VECTOR_LIMIT / 3)
        self.add("feature_kernel", [features, width])
        self.add("question_kernel", [3, width])
        if self._frozen:
            frozen_width = description["encoder"]["width"]
            self.add("projection", [frozen_width, width], 0.5 / frozen_width**0.5)
        self.add("state_kernel", [encoder.output_size, size])
        self.axes["state_kernel"] = (Role.READS, Role.FIXED)
        self.add("attention", [size, 1])
        self.add_dense("summary", size + width, size)
        self.add_dense("hidden", (4 if choices["alignment"] else 2) * size, size)
        self.add_dense("head", size + features, ROLES)
        self.add_dense("length", size, _LENGTHS)

    def bind(self, read: Matching, seed: tf.Tensor | None = None) -> Deferred:
        seeds = [None] * 4 if seed is None else tf.unstack(tf.random.split(seed, 4))
        rate, own = float(self._choices["dropout"]), self.variables
        features = (
            tf.concat([read.features, read.similarities], 1) if self._frozen else read.features
        )
        spelled = tf.reduce_sum(self.rows("spelling_vectors", read.spellings), axis=1)
        vectors = tf.gather(dropout(spelled, rate, seeds[0]), read.words.places)
        if read.states:
            # Dropping rows of the kernel drops the same features of all tokens, at no cost.
            kernel = own["projection"] * dropout(
                tf.ones_like(own["projection"][:, :1]), rate, seeds[1]
            )
            vectors += dropout(multiply(read.states[_PROJECTED_LAYER], kernel), rate, seeds[2])
        asked = tf.reduce_sum(self.rows("ask_vectors", read.asks), axis=1)
        in_windows = features @ own["feature_kernel"] + tf.gather(asked, read.owners)
        vectors += tf.concat([in_windows, read.question_features @ own["question_kernel"]], axis=0)
        encode = self.encoder.bind(vectors, read.words.lengths, seed)

        def outputs(architecture: tf.Tensor | None) -> tf.Tensor:
            states = dropout(encode(self.cell(architecture)), rate, seeds[3])
            states = multiply(states, own["state_kernel"])
            states, others = states[: read.tokens], read.padded(states[read.tokens :], 1)
            scores = tf.where(read.in_question[..., None], others @ own["attention"], -1e4)
            pooled = tf.reduce_sum(tf.nn.softmax(scores, axis=1) * others, axis=1)
            summary = tf.tanh(self.dense("summary", pooled, asked))
            joined = [states * tf.gather(summary, read.owners), states]
            if self._choices["alignment"]:
                is_real = tf.cast(read.in_question, tf.float32)
                found = attended(read.padded(states), others, is_real, tf.matmul)
                joined[1] = compared(states, read.unpadded(found))
            roles = self.dense("head", tf.nn.relu(self.dense("hidden", *joined)), features)
            return span_outputs(read, roles, self.dense("length", summary), self._description)

        return outputs
