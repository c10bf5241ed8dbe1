"""The signatures of an exported captioner."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.data.captions.words import spelling
from casmas_tf.export.saved_models import Servable, checked_lengths, signature
from casmas_tf.features.backbones import FrameEncoder
from casmas_tf.tasks.captions.decoding import BeamSearch
from casmas_tf.tasks.captions.model import MARKS, CaptionModel

_LENGTHS = tf.TensorSpec([None], tf.int32)


def spellings(words: Sequence[str]) -> list[str]:
    return ["" if word in MARKS else spelling(word) for word in words]


def sentences(words: tf.Tensor, spelled: tf.Tensor | tf.Variable) -> tf.Tensor:
    return tf.strings.strip(tf.strings.reduce_join(tf.gather(spelled, words), axis=1))


def caption_servable(
    model: CaptionModel, search: BeamSearch, frame_encoder: FrameEncoder | None
) -> Servable:
    """With the `frame_encoder` that made its features, it also takes pictures."""
    spelled = tf.Variable(spellings(model.words), trainable=False, name="spellings")

    def sampled(frames: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The frames that training would take, end to end, and how many each clip has."""
        lengths = checked_lengths(frames, lengths, least=1)
        kept = tf.minimum(lengths, model.max_frames)
        clip, place = tf.unstack(
            tf.cast(tf.where(tf.sequence_mask(kept, model.max_frames)), tf.int32), axis=1
        )
        frame = (2 * place + 1) * tf.gather(lengths, clip) // (2 * tf.gather(kept, clip))
        return tf.gather_nd(frames, tf.stack([clip, frame], axis=1)), kept

    def caption(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.debugging.check_numerics(features, "features must be finite")
        decoded, score = search(model, model.encode(features, lengths, None), None)
        return {"caption": sentences(decoded.words, spelled), "score": score}

    @signature(features=tf.TensorSpec([None, None, len(model.mean)]), lengths=_LENGTHS)
    def from_features(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        return caption(*sampled(features, lengths))

    @signature(frames=tf.TensorSpec([None, None], tf.string), lengths=_LENGTHS)
    def from_frames(frames: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        assert frame_encoder
        pictures, lengths = sampled(frames, lengths)
        return caption(frame_encoder(pictures), lengths)

    parts = (model.encoder.variables, model.decoder.variables, model.own_variables)
    weights = [variable for part in parts for variable in part.values()]
    if not frame_encoder:
        return Servable({"serving_default": from_features}, weights, {"spellings": spelled})
    return Servable(
        {"serving_default": from_features, "frames": from_frames},
        weights,
        {"spellings": spelled, "backbones": frame_encoder.tracked},
    )
