"""What every captioning network is: an encoder over the frames, and a `Writer` that reads it."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import padded
from casmas_tf.cells.products import multiply
from casmas_tf.cells.space import input_width
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.kinds.captions.model.references import Targets
from casmas_tf.kinds.captions.model.signatures import features_signature
from casmas_tf.models.attentive import AttentiveNetwork
from casmas_tf.models.member import Context
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.attention import Encoded
from casmas_tf.writing.decoding import Decoded, sample
from casmas_tf.writing.next_words import follow
from casmas_tf.writing.writer import Writer, new_weight


class CaptionNetwork(AttentiveNetwork):
    """A subclass decodes. `space.py` explains the optional choices.

    Attributes:
        skips: Whether a step's value also has the encoder's input added to it.
    """

    skips = False

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, width = self.description, input_width(self.choices)
        self._mean = tf.constant(description["feature_mean"], tf.float32)
        most = description["max_frames"]
        self._steps = min(int(self.choices.get("segments") or most), most)
        self.encoder, decoder = self.new_cells(width, (description["word_size"] or width) + width)
        words, count = context.preprocessor.vocabulary.words, len(self._mean)
        self.writer = Writer(self.encoder, decoder, words, self.choices, seed)
        self._frame_kernel = new_weight("frame_kernel", [count, self.encoder.input_size], seed)
        self.variables = {"frame_kernel": self._frame_kernel, **self.writer.variables}
        # A later task starts from this projection only if its features are as wide.
        features = [f"{place} of {count}" for place in range(count)]
        self.axes = {"frame_kernel": (features, Role.FIXED), **self.writer.axes}

    # Reading clips

    def encode(self, clips: Clips, seed: tf.Tensor | None = None) -> Callable[[], Encoded]:
        """Like `bind`. The result has a row for each clip, or for each of their `owners`."""
        features, lengths, owners = clips
        if self._steps < self.description["max_frames"]:
            features, lengths = self._averaged(features, lengths, seed)
        inputs = self._inputs(features, seed)
        outputs = self.encoder.bind(inputs, lengths, seed)
        # Training is compiled for one number of frames.
        steps = tf.maximum(tf.reduce_max(lengths), 1) if seed is None else self._steps

        def encoded() -> Encoded:
            by_clip = self.writer.encoded(outputs(), lengths, steps, inputs if self.skips else None)
            return by_clip if owners is None else by_clip.at(owners)

        return encoded

    def _inputs(self, features: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Returns what the encoder reads of each frame."""
        standard = (features - self._mean) / self.description["feature_scale"]
        rate = float(self.choices.get("feature_dropout", self.choices["dropout"]))
        return multiply(dropout(standard, rate, seed), self._frame_kernel)

    def _averaged(
        self, features: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        counts = tf.minimum(lengths, self._steps)
        clip, frame = tf.unstack(tf.cast(tf.where(tf.sequence_mask(lengths)), tf.int32), axis=1)
        first, count, length = (
            tf.gather(by_clip, clip) for by_clip in (tf.cumsum(counts) - counts, counts, lengths)
        )
        steps = first + frame * count // length
        frame_seed = None if seed is None else tf.random.fold_in(seed, 1)
        rate = float(self.choices.get("frame_dropout", 0))
        # A step whose frames are all dropped keeps their plain mean.
        shares = dropout(tf.ones_like(features[:, :1]), rate, frame_seed) + 1e-3
        sums, totals = (tf.math.segment_sum(part, steps) for part in (shares * features, shares))
        return tf.ensure_shape(sums / totals, [None, len(self._mean)]), counts

    def attention(self, clips: Clips, words: tf.Tensor) -> list[np.ndarray]:
        """Returns each clip's weights, [words, frames], as the network reads these `words`."""
        weights = follow(self.writer.next_words(self.encode(clips)()), words).attention.numpy()
        return list(map(self._by_frame, weights, map(int, clips.lengths)))

    def _by_frame(self, attention: np.ndarray, frames: int) -> np.ndarray:
        """Spreads one clip's attention, [words, steps], evenly over the frames of each step."""
        steps = np.arange(frames) * min(frames, self._steps) // frames
        return attention[:, steps] / np.bincount(steps)[steps]

    # Training

    def start(self, task: Task) -> None:
        """Sets the output bias from the words' frequencies, so that training need not learn it."""
        self.writer.word_bias.assign(task.targets["train"].log_frequencies)

    def loss(self, batch: Batch, objective: Objective, seed: tf.Tensor) -> tf.Tensor:
        """Returns the cross-entropy for each word, with any self-critical loss added."""
        seeds, targets = split_seed(seed, 2), batch.targets
        encoded = self.encode(batch.inputs, seeds[0])()
        loss = tf.reduce_mean(self.writer.losses(encoded, targets.words, targets.lengths, seeds[1]))
        if weight := float(self.choices.get("self_critical", 0)):
            sampling_seed = tf.random.fold_in(seed, 2)
            loss += weight * self_critical_loss(self.writer, encoded, targets, sampling_seed)
        return loss / targets.references.mean_length

    def front_end(self) -> Servable:
        def embed(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"inputs": padded(self._inputs(features), lengths), "lengths": lengths}

        signature = features_signature(embed, self.description)
        return Servable({"embed": signature}, [self._frame_kernel])


def self_critical_loss(
    writer: Writer, encoded: Encoded, targets: Targets, seed: tf.Tensor
) -> tf.Tensor:
    """Samples two captions for every second row of a batch. Each is the other's baseline."""
    encoded = Encoded(*(part[::2] for part in encoded))
    clips, max_words = tf.repeat(targets.clips[::2], 2), targets.words.shape[1]
    draws = tf.ensure_shape(
        tf.random.stateless_uniform([tf.size(clips), max_words], seed), [None, max_words]
    )
    words, lengths = Decoded.of(sample(writer, encoded, draws))
    rewards = tf.reshape(targets.references.cider(clips, words, lengths), [-1, 2])
    advantages = tf.reshape(rewards - rewards[:, ::-1], [-1])
    twice = encoded.at(tf.range(tf.size(clips)) // 2)
    losses = writer.losses(twice, words, tf.minimum(lengths + 1, max_words))
    return tf.reduce_mean(advantages * losses)
