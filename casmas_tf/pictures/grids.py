"""A picture as a small grid of features, the same in training and in an export."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.bars import Bar
from casmas_tf.files import cache_root, json_digest, replacing
from casmas_tf.pictures.backbones import FrameEncoder
from casmas_tf.pictures.files import Picture

_LARGEST_SIDE = 4


def recipe_of(backbones: Sequence[str]) -> dict[str, Any]:
    """Loads the image models, and returns what identifies them."""
    encoder = _encoder(tuple(backbones))
    recipe = {"backbones": list(backbones), "width": encoder.width, "probe": encoder.probe}
    return {**recipe, "grid": min(encoder.grid, _LARGEST_SIDE)}


class Grids:
    """Maps JPEG or PNG files to [pictures, places, width], in half precision to save memory."""

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self._recipe, self.places, self.width = recipe, recipe["grid"] ** 2, recipe["width"]

    @functools.cached_property
    def encoder(self) -> FrameEncoder:
        return _encoder(tuple(self._recipe["backbones"])).checked(self._recipe)

    def __call__(self, files: tf.Tensor) -> tf.Tensor:
        """A picture that several rows have is encoded once."""
        (distinct, owners), side = tf.unique(files), self.encoder.grid
        grids = tf.reshape(self.encoder(distinct), [-1, side, side, self.width])
        grids = tf.image.resize(grids, [self._recipe["grid"]] * 2, "area")
        return tf.gather(tf.cast(tf.reshape(grids, [-1, self.places, self.width]), "half"), owners)

    def table(self, pictures: Sequence[Picture]) -> np.ndarray:
        """Encodes those that the cache lacks."""
        folder = cache_root() / "features" / f"pictures-{json_digest(self._recipe)[:12]}"
        table = np.empty([len(pictures), self.places, self.width], np.float16)
        for row, picture in enumerate(Bar(pictures, "extract", unit=" pictures", delay=2)):
            if not (path := folder / f"{picture}.npy").is_file():
                with replacing(path) as scratch, scratch.open("wb") as file:
                    np.save(file, self(tf.constant([picture.content()]))[0].numpy())
            table[row] = np.load(path)
        return table


@functools.lru_cache(1)
def _encoder(backbones: tuple[str, ...]) -> FrameEncoder:
    return FrameEncoder(backbones, for_photos=True)
