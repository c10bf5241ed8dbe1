"""The linear path of a captioner: kernel ridge regression from a clip to its references' n-grams.

With x the direction of a clip's mean features:

    k = exp(sharpness * (x·anchors - 1))      expected = (k mixing + prior) topics

No weight belongs to one training clip. The anchors are random directions (the Nyström method), and
the topics are the main principal axes of the clips' n-gram vectors.
"""

import bisect

import numpy as np
import tensorflow as tf
from scipy import linalg, sparse

from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.captions import space
from casmas_tf.kinds.captions.description import has_bank
from casmas_tf.kinds.captions.model.consensus import Opinion, Voter
from casmas_tf.kinds.captions.model.fast_cider import ORDERS
from casmas_tf.kinds.captions.model.grams import Grams, Vectors, mean_rows
from casmas_tf.kinds.captions.model.phrases import PhraseWriter
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

# CIDEr hardly changes near these values, on clips and on photos. They are fixed, because choosing
# them by leave-one-out squared error gave a lower CIDEr.
_SHARPNESS, _RIDGE = 2.0, 0.5
_JITTER = 1e-3  # Nearly equal anchors would get weights that float32 cannot add up.
_CLIPS_FOR_AXES, _MOST_ANCHORS = 2000, 1000
_BANK_CANDIDATES = 16


class KernelPath(Voter):
    """Estimates the n-grams of a clip's references, and writes a caption from them."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._mean = tf.constant(self.description["feature_mean"], tf.float32)
        self._allocate()

    def _allocate(self) -> None:
        anchors, topics, entries = space.linear_shape(self.choices, self.grams.size)
        shapes = {
            "anchors": ([anchors, self.description["feature_width"]], tf.float32),
            "mixing": ([anchors, topics], tf.float32),
            "prior": ([topics], tf.float32),
            "target_numbers": ([topics, entries], tf.int32),
            "target_values": ([topics, entries], tf.float32),
        }
        self._writer = (
            _Bank(anchors, self.grams.max_words)
            if has_bank(self.choices)
            else PhraseWriter(self.grams.size)
        )
        self.variables = {
            name: tf.Variable(tf.zeros(*shape), trainable=False, name=name)
            for name, shape in shapes.items()
        } | self._writer.variables

    def __call__(self, inputs: Clips, seed: tf.Tensor | None = None) -> Opinion:
        weights, clips = self.variables, tf.size(inputs.lengths)
        sums = tf.math.unsorted_segment_sum(
            inputs.features - self._mean, tf.repeat(tf.range(clips), inputs.lengths), clips
        )
        cosines = tf.matmul(tf.math.l2_normalize(sums, 1), weights["anchors"], transpose_b=True)
        shares = tf.exp(_SHARPNESS * (cosines - 1)) @ weights["mixing"] + weights["prior"]
        topics = Vectors(weights["target_numbers"], weights["target_values"])
        expected = self.grams.product(topics, shares, transposed=True)
        captions = self._writer(expected, self.grams)
        return Opinion(captions, self.grams.vectors(captions), expected)

    def fit(self, task: Task) -> History:
        clips, references = task.data.splits["train"], task.targets["train"]
        share = int(self.choices.get("examples", task.size("train"))) / task.size("train")
        kept = sample_evenly(len(clips), max(int(share * len(clips)), space.CLIPS_A_TOPIC))
        most = int(self.choices.get("most_features", _MOST_ANCHORS))
        self.choose(**space.linear_choices(len(kept), most))
        self._allocate()
        rows = np.isin(references.owners, kept)
        self._solve(
            task.data.directions([clips[place] for place in kept]),
            references.words[rows],
            np.searchsorted(kept, references.owners[rows]),
        )
        outputs = task.validation_outputs()
        loss, score = task.validation.loss(outputs)[0], task.validation.score(outputs)
        return [{"validation_loss": loss, "validation_cider": score}]

    def _solve(self, directions: np.ndarray, captions: np.ndarray, owners: np.ndarray) -> None:
        """Takes the `directions` of some clips, all their `captions`, and each caption's clip."""
        assert isinstance(self._writer, PhraseWriter)
        self._writer.fit(captions, owners, self.grams)
        by_clip = mean_rows(owners, len(directions)) @ self.grams.matrix(captions)
        # A clip whose captions agree has a long vector, which would outvote its neighbours.
        norms = np.sqrt((by_clip**2).sum(axis=1))
        by_clip = sparse.diags_array(norms.mean() / np.maximum(norms, 1e-6)) @ by_clip

        count, entries = self.variables["target_values"].shape
        axes = _principal_axes(by_clip, count)
        numbers = np.argsort(-np.abs(axes), axis=1, kind="stable")[:, :entries]
        values = np.take_along_axis(axes, numbers, axis=1)
        topics = Vectors(numbers, values).matrix(self.grams.size)
        inverse = np.linalg.pinv((topics @ topics.T).toarray(), 1e-6, hermitian=True)
        shares = (by_clip @ topics.T).toarray() @ inverse

        anchors = _anchors(directions, self.variables["anchors"].shape[0])
        kernel, prior = _kernel(directions, anchors), shares.mean(axis=0)
        penalty = _RIDGE * _kernel(anchors, anchors) + _JITTER * np.eye(len(anchors))
        mixing = np.linalg.solve(kernel.T @ kernel + penalty, kernel.T @ (shares - prior))
        fitted = (anchors, mixing, prior, numbers, values)  # The writer's variables come last.
        for variable, value in zip(self.variables.values(), fitted, strict=False):
            variable.assign(tf.cast(value, variable.dtype))

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return 2e-4

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        clips, description = len(task.data.splits["train"]), task.description

        def weights(anchors: int) -> int:
            choices = space.linear_choices(clips, anchors)
            return space.linear_weights(choices, description["feature_width"], description["grams"])

        most = bisect.bisect(range(1, _MOST_ANCHORS + 1), max_weights, key=weights)
        return with_choices(spec, most_features=most) if most else None


class _Bank:
    """The training captions that a linear path of casmas 0.2.0 has in place of a `PhraseWriter`."""

    def __init__(self, size: int, max_words: int) -> None:
        self.variables = {
            name: tf.Variable(tf.zeros([size, width], dtype), trainable=False, name=name)
            for name, width, dtype in (
                ("bank", max_words, tf.int32),
                ("bank_numbers", ORDERS * max_words, tf.int32),
                ("bank_values", ORDERS * max_words, tf.float32),
            )
        }

    def __call__(self, expected: tf.Tensor, grams: Grams) -> tf.Tensor:
        captions, *vectors = self.variables.values()
        scores = grams.product(Vectors(*vectors), expected) * grams.scale(captions)
        best = tf.math.top_k(scores, min(_BANK_CANDIDATES, captions.shape[0])).indices
        return tf.gather(captions, best)


def _kernel(directions: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (directions @ anchors.T - 1))


def _principal_axes(rows: np.ndarray | sparse.csr_array, count: int) -> np.ndarray:
    """Returns the first `count` right singular vectors, each times its singular value."""
    rows = rows[sample_evenly(rows.shape[0], _CLIPS_FOR_AXES)].astype(float)
    products, size = rows @ rows.T, rows.shape[0]
    products = products.toarray() if sparse.issparse(products) else products
    return linalg.eigh(products)[1][:, size - count :].T @ rows


def _anchors(directions: np.ndarray, count: int) -> np.ndarray:
    """Draws `count` directions from a normal distribution with the clips' main principal axes.

    Random sums of the clips themselves would do as well, but anyone could solve them for the clips.
    """
    axes = _principal_axes(directions, max(min(len(directions), _CLIPS_FOR_AXES) // 2, 1))
    drawn = np.random.default_rng(0).normal(size=[count, len(axes)]) @ axes
    return np.array(tf.math.l2_normalize(drawn, 1))
