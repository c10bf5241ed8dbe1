"""The signatures of an exported captioner."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.export.saved_models import checked_lengths, signature
from casmas_tf.files import read_record
from casmas_tf.kinds.captions.description import CaptionDescription, FrontEnd
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.pictures.backbones import FrameEncoder
from casmas_tf.writing.decoding import Written

_LENGTHS = tf.TensorSpec([None], tf.int32)


def caption_signatures(
    write: Callable[[Clips], Written],
    spellings: tf.Variable,
    description: CaptionDescription,
    frame_encoder: FrameEncoder | None,
) -> dict[str, Any]:
    """Builds the signature for features, and given a `frame_encoder` another for pictures."""

    @signature(features=tf.TensorSpec([None, description["feature_width"]]), lengths=_LENGTHS)
    def caption(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.debugging.check_numerics(features, "features must be finite")
        decoded, score = write(Clips(features, lengths))
        sentences = tf.strings.reduce_join(tf.gather(spellings, decoded.words), axis=1)
        return {"caption": tf.strings.strip(sentences), "score": score}

    @signature(frames=tf.TensorSpec([None, None], tf.string), lengths=_LENGTHS)
    def from_frames(frames: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        assert frame_encoder
        most = 1 if frame_encoder.grid else description["max_frames"]
        pictures, lengths = _sampled(frames, lengths, most)
        return caption(frame_encoder(pictures), lengths * (frame_encoder.grid**2 or 1))

    signatures = {"serving_default": features_signature(caption, description)}
    return signatures | ({"frames": from_frames} if frame_encoder else {})


def features_signature(
    answer: Callable[[tf.Tensor, tf.Tensor], dict[str, tf.Tensor]], description: CaptionDescription
) -> Any:
    """Returns the signature that takes padded features, and hands them on as `Clips` has them."""
    width, most = description["feature_width"], description["max_frames"]

    @signature(features=tf.TensorSpec([None, None, width]), lengths=_LENGTHS)
    def from_features(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(*_sampled(features, lengths, most))

    return from_features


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
