"""The pretrained encoder in a converted model, whose client splits the texts into pieces."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.backbone.files import TOKENIZER
from casmas_tf.backbone.model import Backbone, Sequences


class GivenSequences(Sequences):
    """The sequences that a client has made with `runtime.Pieces.sequences`, under this `name`.

    Args:
        are_pairs: Whether each sequence holds two texts.
    """

    def __init__(
        self, backbone: Backbone, given: Mapping[str, tf.Tensor], name: str, are_pairs: bool = False
    ) -> None:
        is_typed = are_pairs and backbone.tokenizer.second_segment
        starts = given[f"{name}_second_starts"] if is_typed else None
        super().__init__(backbone, given[f"{name}_ids"], given[f"{name}_lengths"], starts)

    def mean(self, states: tf.Tensor) -> tf.Tensor:
        """ONNX has no sums of segments, so this is a product."""
        owned = tf.equal(tf.range(tf.size(self.lengths))[:, None], self.layout.owners)
        return tf.cast(owned, tf.float32) @ states / tf.cast(self.lengths, tf.float32)[:, None]


def sequence_inputs(name: str, count: int | None) -> dict[str, tf.TensorSpec]:
    """Returns the inputs that `GivenSequences` reads, for so many sequences or for any number."""
    shapes = {"ids": [None], "lengths": [count], "second_starts": [count]}
    return {f"{name}_{part}": tf.TensorSpec(shape, tf.int32) for part, shape in shapes.items()}


def pieces_json(backbone: Backbone) -> dict[str, Any]:
    """Returns all that `runtime.Pieces` reads: the model's own tokenizer, and how it is used."""
    tokenizer = backbone.tokenizer
    return {
        "tokenizer": {**backbone.files.json(TOKENIZER), "truncation": None, "padding": None},
        "most_bytes": backbone.most_bytes,
        "lowers": backbone.lowers,
        "before_text": " " * backbone.files.prefix.endswith(" "),
        "opening": backbone.opening,
        "between": tokenizer.between,
        "after": tokenizer.after,
        "unknown": tokenizer.unknown,
        "max_tokens": backbone.max_tokens,
    }
