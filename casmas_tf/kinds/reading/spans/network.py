"""The searched network for spans."""

import tensorflow as tf

from casmas_tf.backbone.record import Slice
from casmas_tf.cells.alignment import attended, compared
from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.products import multiply
from casmas_tf.cells.space import cell_seconds, input_width
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading import space
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.member import ReadingNetwork
from casmas_tf.kinds.reading.space import ROLES
from casmas_tf.kinds.reading.spans.matching import FEATURES, MIDDLE_LAYER, SIMILARITIES, Matching
from casmas_tf.kinds.reading.spans.objective import Spans
from casmas_tf.kinds.reading.spans.roles import ASK_ROWS, LENGTHS, span_outputs
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec

_VECTOR_LIMIT, _NARROW_STATES = 0.15, 128


class SpanNetwork(ReadingNetwork):
    """One bidirectional encoder reads the window and the question, which are then aligned.

    Words are hashed, so the weights suit any task. `space.py` explains the choices.
    """

    feeds = (Spans,)
    usual = space.usual("spans")

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        choices, self._frozen = self._choices, _state_width(self.description, spec)
        if choices.get("tokens") == space.STATES:
            self.frozen_depth = len(context.preprocessor.backbone.layers)
        self.encoder = self.new_encoder(input_width(choices))
        width, size = self.encoder.input_size, int(choices["units"])
        features = FEATURES + (SIMILARITIES if self._frozen else 0)
        self.add("spelling_vectors", [int(choices["vectors"]), width], _VECTOR_LIMIT)
        self.add("ask_vectors", [4 * ASK_ROWS, width], _VECTOR_LIMIT / 3)
        self.add("feature_kernel", [features, width])
        self.add("question_kernel", [3, width])
        if self._frozen:
            self.add("projection", [self._frozen, width], 0.5 / self._frozen**0.5)
        self.add("state_kernel", [self.encoder.output_size, size])
        self.axes["state_kernel"] = (Role.READS, Role.FIXED)
        self.add("attention", [size, 1])
        self.add_dense("summary", size + width, size)
        self.add_dense("hidden", (4 if choices["alignment"] else 2) * size, size)
        self.add_dense("head", size + features, ROLES)
        self.add_dense("length", size, LENGTHS)

    def bind(self, read: Matching, seed: tf.Tensor | None = None) -> Deferred:
        seeds = split_seed(seed, 4)
        rate, variables = float(self._choices["dropout"]), self.variables
        features = (
            tf.concat([read.features, read.similarities], 1) if self._frozen else read.features
        )
        spelled = tf.reduce_sum(self.rows("spelling_vectors", read.spellings), axis=1)
        vectors = tf.gather(dropout(spelled, rate, seeds[0]), read.words.places)
        if self._frozen:
            # Dropping rows of the kernel drops the same features of all tokens, at no cost.
            kernel = variables["projection"] * dropout(
                tf.ones_like(variables["projection"][:, :1]), rate, seeds[1]
            )
            vectors += dropout(multiply(read.states[MIDDLE_LAYER], kernel), rate, seeds[2])
        asked = tf.reduce_sum(self.rows("ask_vectors", read.asks), axis=1)
        in_windows = features @ variables["feature_kernel"] + tf.gather(asked, read.owners)
        vectors += tf.concat(
            [in_windows, read.question_features @ variables["question_kernel"]], axis=0
        )
        encode = self.encoder.bind(vectors, read.words.lengths, seed)

        def outputs() -> tf.Tensor:
            states = dropout(encode(), rate, seeds[3])
            states = multiply(states, variables["state_kernel"])
            states, others = states[: read.tokens], read.padded(states[read.tokens :], 1)
            scores = tf.where(read.in_question[..., None], others @ variables["attention"], -1e4)
            pooled = tf.reduce_sum(tf.nn.softmax(scores, axis=1) * others, axis=1)
            summary = tf.tanh(self.dense("summary", pooled, asked))
            joined = [states * tf.gather(summary, read.owners), states]
            if self._choices["alignment"]:
                is_real = tf.cast(read.in_question, tf.float32)
                aligned = attended(read.padded(states), others, is_real, tf.matmul)
                joined[1] = compared(states, read.unpadded(aligned))
            roles = self.dense("head", tf.nn.relu(self.dense("hidden", *joined)), features)
            return span_outputs(read, roles, self.dense("length", summary), self.description)

        return outputs

    @property
    def rate_scales(self) -> dict[str, float]:
        """Adam moves every weight alike, so wide frozen states would saturate the first layer."""
        scales = super().rate_scales
        if self._frozen:
            slower = min(_NARROW_STATES / self._frozen, 1.0)
            scales["projection"] = scales.get("projection", 1.0) * slower
        return scales

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        frozen = _state_width(task.description, spec)
        seconds = task.description["mean_tokens"] * (20e-6 + cell_seconds(spec) + 55e-9 * frozen)
        if spec["choices"].get("tokens") != space.STATES:
            return seconds
        architecture = task.description["backbone"]["architecture"]
        encoding = Slice.whole(architecture).training_seconds(architecture) / 3
        encoded_again = (1 - task.preprocessor.kept_share) * task.preprocessor.mean_pieces
        return seconds + encoded_again * encoding


def _state_width(description: ReadingDescription, spec: MemberSpec) -> int:
    """Returns the width of the frozen states that the network reads, or 0 if it reads none."""
    if spec["choices"].get("tokens") != space.STATES:
        return description.get("encoder", {"width": 0})["width"]
    if "backbone" not in description:
        raise UserError(f'A network whose "tokens" are "{space.STATES}" needs a "backbone" too.')
    return description["backbone"]["architecture"]["width"]
