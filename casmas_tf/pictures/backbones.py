"""Pretrained image models, from JPEG or PNG bytes to vectors."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.pieces import in_pieces
from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra, loading, tensorflow_hub

_SIZE = 224
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_SPREAD = 255 * np.array([0.229, 0.224, 0.225])
FRAMES_A_CALL = 16
_LARGEST_GRID = 7
# EXIF's entry for the orientation up to the byte with its value, in each of the two byte orders.
_ORIENTATION_ENTRIES = (b"\x01\x12\0\x03\0\0\0\x01\0", b"\x12\x01\x03\0\x01\0\0\0")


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
    """Turns JPEG or PNG files into features.

    Of a video's frame, each backbone sees a centre crop, and its output is averaged over all
    positions. A photo is seen whole, and gives a vector for each place of a grid, row by row.

    Attributes:
        grid: The side of that grid, or 0 for videos.
    """

    def __init__(self, names: Sequence[str], *, for_photos: bool = False) -> None:
        self._backbones, self.grid = [_load(name) for name in names], 0
        if for_photos:
            outputs = [function(tf.zeros([1, *size, 3])) for function, size, _ in self._backbones]
            self.grid = min(max(_as_grid(one).shape[1] for one in outputs), _LARGEST_GRID)
        self._encode = tf.function(
            self._trace, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False
        )
        ramp = np.arange(_SIZE * _SIZE * 3).reshape(_SIZE, _SIZE, 3) * 7 % 256
        probe = self._encode([tf.io.encode_png(ramp.astype(np.uint8))]).numpy().mean(axis=0)
        self.width = len(probe)
        # Tells when the weights behind a name have changed.
        self.probe = [float(f"{np.linalg.norm(part):.5g}") for part in np.array_split(probe, 4)]

    @classmethod
    def of_recipe(cls, recipe: Mapping[str, Any]) -> "FrameEncoder":
        return cls(recipe["backbones"], for_photos="grid" in recipe).checked(recipe)

    def checked(self, recipe: Mapping[str, Any]) -> "FrameEncoder":
        if self.width != recipe["width"] or not np.allclose(self.probe, recipe["probe"], 0.01):
            raise UserError(
                f"{', '.join(recipe['backbones'])} no longer gives the features that it gave. "
                "Extract them again, into a new folder."
            )
        return self

    @property
    def tracked(self) -> list[Any]:
        return [backbone.tracked for backbone in self._backbones]

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        """Maps [frames] to [vectors, width], a few at a time, so that memory stays bounded."""
        empty = tf.zeros([0, self.width])
        return in_pieces(
            lambda some: self._encode(frames[some]), tf.size(frames), FRAMES_A_CALL, empty
        )

    def _trace(self, frames: tf.Tensor) -> tf.Tensor:
        vectors = []
        for function, size, _ in self._backbones:
            outputs = function(_pictures(frames, size, cropped=not self.grid))
            if self.grid:
                places = tf.image.resize(_as_grid(outputs), [self.grid] * 2, "area")
                vectors.append(tf.reshape(places, [-1, outputs.shape[-1]]))
            else:
                vectors.append(tf.reduce_mean(outputs, list(range(1, outputs.shape.rank - 1))))
        return tf.cast(tf.concat(vectors, axis=1), tf.float32)


def _as_grid(outputs: tf.Tensor) -> tf.Tensor:
    """Returns [pictures, rows, columns, width]. A transformer's last tokens are its patches."""
    if outputs.shape.rank == 4:
        return outputs
    tokens = outputs[:, None] if outputs.shape.rank == 2 else outputs
    side = math.isqrt(tokens.shape[1])
    return tf.reshape(tokens[:, -(side**2) :], [-1, side, side, tokens.shape[2]])


def _pictures(frames: tf.Tensor, size: tuple[int, int], *, cropped: bool) -> tf.Tensor:
    def picture(frame: tf.Tensor) -> tf.Tensor:
        pixels = upright_pixels(frame)
        if cropped:
            side = tf.reduce_min(tf.shape(pixels)[:2])
            pixels = tf.image.resize_with_crop_or_pad(pixels, side, side)
        return tf.image.resize(pixels, size, antialias=True)

    return tf.map_fn(picture, frames, fn_output_signature=tf.TensorSpec([*size, 3]))


def upright_pixels(content: tf.Tensor) -> tf.Tensor:
    """Decodes a JPEG or PNG file, and applies its EXIF orientation, which TensorFlow ignores."""
    orientation = tf.constant(0)
    for entry in _ORIENTATION_ENTRIES:
        after = tf.strings.reduce_join(
            tf.raw_ops.StringSplitV2(input=[content], sep=entry, maxsplit=1).values[1:]
        )
        value = tf.io.decode_raw(tf.strings.substr(after, 0, 1), tf.uint8, fixed_length=1)
        orientation = tf.maximum(orientation, tf.cast(value[0], tf.int32))

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    pixels = tf.io.decode_jpeg(content, channels=3)  # This op reads PNG as well.
    pixels = tf.transpose(pixels, tf.where(among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    flipped = tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)])
    return tf.ensure_shape(tf.reverse(pixels, flipped), [None, None, 3])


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
