"""Pretrained image models, from JPEG bytes to one vector a frame."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.features.extras import import_extra, loading, tensorflow_hub

_SIZE = 224
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_SPREAD = 255 * np.array([0.229, 0.224, 0.225])
FRAMES_A_CALL = 16


class Backbone(NamedTuple):
    """One pretrained image model.

    Attributes:
        function: Maps pictures [frames, *size, 3], from 0 to 255, to [frames, ..., width].
        tracked: What an export must hold.
    """

    function: Callable[[tf.Tensor], tf.Tensor]
    size: tuple[int, int]
    tracked: Any


class FrameEncoder:
    """Turns JPEG frames into features.

    Each backbone sees a centre crop, and its output is averaged over all positions.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._backbones = [_load(name) for name in names]
        self._encode = tf.function(
            self._trace, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False
        )
        ramp = np.arange(_SIZE * _SIZE * 3).reshape(_SIZE, _SIZE, 3) * 7 % 256
        probe = self._encode([tf.io.encode_png(ramp.astype(np.uint8))]).numpy()[0]
        self.width = len(probe)
        # Tells when the weights behind a name have changed.
        self.probe = [float(f"{np.linalg.norm(part):.5g}") for part in np.array_split(probe, 4)]

    @classmethod
    def of_recipe(cls, recipe: Mapping[str, Any]) -> "FrameEncoder":
        encoder = cls(recipe["backbones"])
        if encoder.width != recipe["width"] or not np.allclose(
            encoder.probe, recipe["probe"], 0.01
        ):
            raise UserError(
                f"{', '.join(recipe['backbones'])} no longer gives the features that it gave. "
                "Extract them again, into a new folder."
            )
        return encoder

    @property
    def tracked(self) -> list[Any]:
        return [backbone.tracked for backbone in self._backbones]

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        """Maps [frames] to [frames, width], a few at a time, so that memory stays bounded."""

        def step(start: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            end = start + FRAMES_A_CALL
            return end, tf.concat([done, self._encode(frames[start:end])], axis=0)

        return tf.while_loop(
            lambda start, _: start < tf.size(frames),
            step,
            (tf.constant(0), tf.zeros([0, self.width])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, self.width])),
            parallel_iterations=1,
        )[1]

    def _trace(self, frames: tf.Tensor) -> tf.Tensor:
        vectors = []
        for function, size, _ in self._backbones:
            outputs = function(_pictures(frames, size))
            vectors.append(tf.reduce_mean(outputs, list(range(1, outputs.shape.rank - 1))))
        return tf.cast(tf.concat(vectors, axis=1), tf.float32)


def _pictures(frames: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    def picture(frame: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_jpeg(frame, channels=3)
        side = tf.reduce_min(tf.shape(pixels)[:2])
        middle = tf.image.resize_with_crop_or_pad(pixels, side, side)
        return tf.image.resize(middle, size, antialias=True)

    return tf.map_fn(picture, frames, fn_output_signature=tf.TensorSpec([*size, 3]))


def _load(name: str) -> Backbone:
    for_hub = name.startswith(("http://", "https://")) or Path(name, "saved_model.pb").exists()
    with loading(
        f"--backbones: cannot load {name} as an image model",
        "Give a keras-hub preset, hf://OWNER/NAME, a TF Hub address, or a folder that holds such a "
        "model.",
    ):
        return _from_tf_hub(name) if for_hub else _from_keras_hub(name)


def _from_keras_hub(name: str) -> Backbone:
    keras_hub = import_extra("keras_hub")
    model = keras_hub.models.Backbone.from_preset(name)
    bare = Path(name, "metadata.json").exists() and not Path(name, "image_converter.json").exists()
    converter = None if bare else keras_hub.layers.ImageConverter.from_preset(name)
    if converter is None:  # DINOv2 and a bare backbone get ImageNet's usual colour scale.
        converter = keras_hub.layers.ImageConverter(
            scale=(1 / _IMAGENET_SPREAD).tolist(),
            offset=(-_IMAGENET_MEAN / _IMAGENET_SPREAD).tolist(),
        )
    (inputs,) = model.inputs
    _, height, width, _ = inputs.shape
    size = (height, width) if height else converter.image_size or (_SIZE, _SIZE)
    scale = 1.0 if converter.scale is None else converter.scale
    offset = 0.0 if converter.offset is None else converter.offset

    def function(pictures: tf.Tensor) -> tf.Tensor:
        pictures = pictures * np.float32(scale) + np.float32(offset)
        return model(tf.nest.pack_sequence_as(model.input, [pictures]), training=False)

    return Backbone(function, (size[0], size[1]), [variable.value for variable in model.variables])


def _from_tf_hub(name: str) -> Backbone:
    """TF Hub's image feature vectors take colours from 0 to 1."""
    model = tensorflow_hub("video").load(name)
    shape = model.__call__.concrete_functions[0].inputs[0].shape
    size = (shape[1] or _SIZE, shape[2] or _SIZE)
    return Backbone(lambda pictures: model(pictures / 255), size, model)
