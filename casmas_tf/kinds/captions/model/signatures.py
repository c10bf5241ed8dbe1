"""The signatures of an exported captioner."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.encoders import padded
from casmas_tf.export.saved_models import Servable, checked_lengths, signature
from casmas_tf.features.backbones import FrameEncoder
from casmas_tf.files import read_record
from casmas_tf.kinds.captions.data.words import spelling
from casmas_tf.kinds.captions.description import CaptionDescription, FrontEnd
from casmas_tf.kinds.captions.model.captioner import Captioner
from casmas_tf.kinds.captions.model.network import MARKS, CaptionModel

_LENGTHS = tf.TensorSpec([None], tf.int32)


def spellings(words: Sequence[str]) -> list[str]:
    return ["" if word in MARKS else spelling(word) for word in words]


def sentences(words: tf.Tensor, spelled: tf.Tensor | tf.Variable) -> tf.Tensor:
    return tf.strings.strip(tf.strings.reduce_join(tf.gather(spelled, words), axis=1))


def caption_servable(
    captioner: Captioner, description: CaptionDescription, frame_encoder: FrameEncoder | None
) -> Servable:
    """Builds the signature for features, and given a `frame_encoder` another for pictures."""
    spelled = tf.Variable(
        spellings([*MARKS, *description["words"]]), trainable=False, name="spellings"
    )
    width, most = description["feature_width"], description["max_frames"]

    @signature(features=tf.TensorSpec([None, width]), lengths=_LENGTHS)
    def caption(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.debugging.check_numerics(features, "features must be finite")
        decoded, score = captioner(features, lengths)
        return {"caption": sentences(decoded.words, spelled), "score": score}

    @signature(features=tf.TensorSpec([None, None, width]), lengths=_LENGTHS)
    def from_features(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        return caption(*_sampled(features, lengths, most))

    @signature(frames=tf.TensorSpec([None, None], tf.string), lengths=_LENGTHS)
    def from_frames(frames: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        assert frame_encoder
        pictures, lengths = _sampled(frames, lengths, 1 if frame_encoder.grid else most)
        return caption(frame_encoder(pictures), lengths * (frame_encoder.grid**2 or 1))

    signatures = {"serving_default": from_features}
    resources = {"spellings": spelled, **captioner.resources}
    if frame_encoder:
        signatures["frames"], resources["backbones"] = from_frames, frame_encoder.tracked
    return Servable(signatures, captioner.weights, resources)


def frame_front_end(model: CaptionModel) -> Servable:
    @signature(features=tf.TensorSpec([None, None, len(model.mean)]), lengths=_LENGTHS)
    def embed(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        features, lengths = _sampled(features, lengths, model.max_frames)
        return {"inputs": padded(model.inputs(features), lengths), "lengths": lengths}

    return Servable({"embed": embed}, [model.frame_kernel])


def keras_front_end(record: Path, kernel: np.ndarray) -> keras.Sequential:
    """Builds Keras layers that standardise and project zero-padded features, with a mask."""
    stored = read_record(record, FrontEnd)
    kernel = kernel / stored["feature_scale"]
    dense = keras.layers.Dense(kernel.shape[1])
    front_end = keras.Sequential([keras.Input((None, len(kernel))), keras.layers.Masking(), dense])
    dense.set_weights([kernel, -np.array(stored["feature_mean"]) @ kernel])
    return front_end


def _sampled(frames: tf.Tensor, lengths: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Samples frames as training does. Returns them concatenated, and each clip's count."""
    lengths = checked_lengths(frames, lengths, least=1)
    kept = tf.minimum(lengths, most)
    clip, place = tf.unstack(tf.cast(tf.where(tf.sequence_mask(kept, most)), tf.int32), axis=1)
    frame = (2 * place + 1) * tf.gather(lengths, clip) // (2 * tf.gather(kept, clip))
    return tf.gather_nd(frames, tf.stack([clip, frame], axis=1)), kept
