"""The captioner: an encoder over the frames, and a decoder that attends to them."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.decoders import Decoder
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Encoder, padded
from casmas_tf.cells.products import multiply
from casmas_tf.kinds.captions.model.attention import Attention, Frames, Reader
from casmas_tf.kinds.captions.model.teacher_forcing import unroll_captions
from casmas_tf.seeds import derive_seed

END, UNKNOWN = 0, 1
"""`END` also stands before the first word."""
MARKS = ("<end>", "<unknown>")


def log_frequencies(word_counts: np.ndarray) -> np.ndarray:
    """Returns each word's log-probability from its count, with add-one smoothing."""
    return np.log((word_counts + 1) / np.sum(word_counts + 1), dtype="float32")


@dataclasses.dataclass(frozen=True)
class Options:
    """What a model search chooses besides the sizes. The defaults give the paper's captioner.

    Attributes:
        segments: Neighbouring frames are averaged into at most so many steps. 0 keeps them apart.
        frame_dropout: The share of the frames that training leaves out of those averages.
        feature_dropout: The dropout on the features, if it is not the model's `dropout`.
        attention: Whether the decoder weighs the steps anew for each word, or takes their mean.
        skip: Whether a step's value also has the encoder's input added to it.
        tied: Whether the word vectors are also the output layer's kernel.
    """

    segments: int = 0
    frame_dropout: float = 0.0
    feature_dropout: float | None = None
    attention: bool = True
    skip: bool = False
    tied: bool = False
    label_smoothing: float = 0.0


class CaptionModel:
    """Gives the probability of each next word of a clip's caption.

    Args:
        decoder: It reads a word vector and a context, which is as wide as the encoder's input.
        words: The vocabulary, which begins with `MARKS`.
        mean, scale: Features are standardised with these.
        max_frames: No clip that it is given has more.
    """

    def __init__(
        self,
        encoder: Encoder,
        decoder: Decoder,
        *,
        words: Sequence[str],
        mean: Sequence[float],
        scale: float,
        max_frames: int,
        dropout: float,
        seed: int,
        options: Options = Options(),
    ) -> None:
        self.encoder, self.decoder, self.words = encoder, decoder, tuple(words)
        self.mean, self.scale = tf.constant(mean, tf.float32), scale
        self.max_frames, self.dropout, self.options = max_frames, dropout, options
        size, units, both = encoder.input_size, decoder.cell.output_size, encoder.output_size
        word_size, fixed = decoder.input_size - size, Role.FIXED
        # A later task starts from this projection only if its features are as wide.
        features = [f"{place} of {len(mean)}" for place in range(len(mean))]
        self.own_variables: dict[str, tf.Variable] = {}
        self.own_axes: dict[str, Axes] = {}

        def add(name: str, shape: list[int], axes: Axes, limit: float | None = None) -> tf.Variable:
            limit = math.sqrt(3 / shape[0]) if limit is None else limit
            values = tf.random.stateless_uniform(shape, [derive_seed(seed, name), 0], -1, 1) * limit
            self.own_variables[name], self.own_axes[name] = tf.Variable(values, name=name), axes
            return self.own_variables[name]

        self.frame_kernel = add("frame_kernel", [len(mean), size], (features, fixed))
        self.key_kernel = add("key_kernel", [both, size], (Role.READS, fixed))
        self.key_bias = add("key_bias", [size], (fixed,), 0)
        self.value_kernel = add("value_kernel", [both, size], (Role.READS, fixed))
        self.query_kernel = add("query_kernel", [units, size], (Role.READS, fixed))
        self.attention_vector = add("attention_vector", [size], (fixed,))
        self.word_vectors = add("caption_vectors", [len(words), word_size], (words, fixed), 0.2)
        self.output_kernel = add("output_kernel", [units, word_size], (Role.READS, fixed))
        self.context_kernel = add("context_kernel", [size, word_size], (fixed, fixed))
        if not options.tied:
            self.word_kernel = add("word_kernel", [word_size, len(words)], (fixed, words))
        self.word_bias = add("word_bias", [len(words)], (words,), 0)

    @property
    def weights(self) -> list[tf.Variable]:
        parts = (self.encoder.variables, self.decoder.variables, self.own_variables)
        return [variable for part in parts for variable in part.values()]

    def start_at_frequencies(self, word_counts: np.ndarray) -> None:
        """Initialises the output bias from word counts, so that training need not learn them."""
        self.word_bias.assign(log_frequencies(word_counts))

    def inputs(self, features: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """What the encoder reads of each frame."""
        standard, rate = (features - self.mean) / self.scale, self.options.feature_dropout
        standard = dropout(standard, self.dropout if rate is None else rate, seed)
        return multiply(standard, self.frame_kernel)

    def encode(
        self,
        features: tf.Tensor,
        lengths: tf.Tensor,
        architecture: tf.Tensor | None,
        seed: tf.Tensor | None = None,
    ) -> Frames:
        """Encodes clips.

        `features` is [frames, width], with the clips concatenated. Passing a `seed` turns on
        training mode.
        """
        return self.bind(features, lengths, seed)(architecture)

    def bind(
        self, features: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None
    ) -> Callable[[tf.Tensor | None], Frames]:
        """Does the work that all architectures share.

        Returns `encode` as a function of the architecture.
        """
        if self._steps < self.max_frames:
            features, lengths = self._averaged(features, lengths, seed)
        inputs = self.inputs(features, seed)
        read = self.encoder.bind(inputs, lengths, seed)
        # Training is compiled for one number of frames.
        steps = tf.maximum(tf.reduce_max(lengths), 1) if seed is None else self._steps
        real = tf.sequence_mask(lengths, steps)

        def encode(architecture: tf.Tensor | None) -> Frames:
            outputs = read(architecture)
            keys = multiply(outputs, self.key_kernel) + self.key_bias
            values = multiply(outputs, self.value_kernel)
            values = values + inputs if self.options.skip else values
            return Frames(padded(keys, lengths, steps), padded(values, lengths, steps), real)

        return encode

    def by_frame(self, attention: np.ndarray, frames: int) -> np.ndarray:
        """Spreads one clip's attention, [words, steps], evenly over the frames of each step."""
        steps = np.arange(frames) * min(frames, self._steps) // frames
        return attention[:, steps] / np.bincount(steps)[steps]

    @property
    def _steps(self) -> int:
        return min(self.options.segments or self.max_frames, self.max_frames)

    def _averaged(
        self, features: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        counts = tf.minimum(lengths, self._steps)
        clip, frame = tf.unstack(tf.cast(tf.where(tf.sequence_mask(lengths)), tf.int32), axis=1)
        first, count, length = (
            tf.gather(one, clip) for one in (tf.cumsum(counts) - counts, counts, lengths)
        )
        steps = first + frame * count // length
        own_seed = None if seed is None else tf.random.fold_in(seed, 1)
        # A step whose frames are all dropped keeps their plain mean.
        shares = dropout(tf.ones_like(features[:, :1]), self.options.frame_dropout, own_seed) + 1e-3
        sums, totals = (tf.math.segment_sum(one, steps) for one in (shares * features, shares))
        return tf.ensure_shape(sums / totals, [None, len(self.mean)]), counts

    def reader(self, architecture: tf.Tensor | None, seed: tf.Tensor | None = None) -> Reader:
        vector = self.attention_vector if self.options.attention else 0 * self.attention_vector
        weights = map(tf.convert_to_tensor, (self.query_kernel, vector))
        return Reader(self.decoder.stepper(architecture, seed), Attention(*weights))

    def logits(
        self, outputs: tf.Tensor, contexts: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        hidden = multiply(outputs, self.output_kernel) + multiply(contexts, self.context_kernel)
        hidden = dropout(tf.tanh(hidden), self.dropout, seed)
        if self.options.tied:
            products = tf.matmul(hidden, self.word_vectors, transpose_b=True)
            return tf.nn.bias_add(products, self.word_bias)
        return tf.nn.bias_add(multiply(hidden, self.word_kernel), self.word_bias)

    def loss(
        self,
        frames: Frames,
        words: tf.Tensor,
        lengths: tf.Tensor,
        architecture: tf.Tensor | None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Each caption's negative log-probability. `words`, [captions, steps], include `END`."""
        seeds = [None] * 2 if seed is None else tf.unstack(tf.random.split(seed, 2))
        previous = tf.pad(tf.transpose(words)[:-1], [[1, 0], [0, 0]], constant_values=END)
        vectors = dropout(tf.gather(self.word_vectors, previous), self.dropout, seeds[0])
        reader = self.reader(architecture, None if seed is None else tf.random.fold_in(seed, 2))
        read = unroll_captions(reader, frames, vectors, lengths)
        places = tf.where(tf.sequence_mask(lengths, words.shape[1]))
        outputs, contexts = (tf.gather_nd(values, places[:, ::-1]) for values in read)
        true, logits = tf.gather_nd(words, places), self.logits(outputs, contexts, seeds[1])
        if smoothing := seed is not None and self.options.label_smoothing:
            count = len(self.words)
            shares = tf.one_hot(true, count, 1 - smoothing + smoothing / count, smoothing / count)
            losses = tf.nn.softmax_cross_entropy_with_logits(shares, logits)
        else:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(true, logits)
        return tf.math.unsorted_segment_sum(losses, places[:, 0], tf.size(lengths))

    def extract(self, architecture: tf.Tensor | None) -> "CaptionModel":
        """The same model on plain cells that hold only this architecture's weights."""
        model = copy.copy(self)
        model.encoder = self.encoder.extract(architecture)
        model.decoder = self.decoder.extract(architecture)
        return model
