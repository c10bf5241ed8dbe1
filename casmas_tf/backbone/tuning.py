"""A trainable copy of a slice of the pretrained encoder."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from casmas_tf.backbone.layers import Weights, run_layer
from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.narrowing import narrowed_layers
from casmas_tf.backbone.record import Slice
from casmas_tf.backbone.shared_layers import SharedLayers


class TunedLayers:
    """Reads the states of the slice's frozen layers. The word table is never trained.

    So an export holds the table once, and says nothing of which words the training rows had.

    Attributes:
        layers: The weights of each trained layer. They are zeros until `start` has been called.
        shared: In a search of slices, the weights that are run instead.
        moved: While an adversarial step is traced, the change to the trained layers' input.
    """

    def __init__(self, backbone: Backbone, part: Slice) -> None:
        self.backbone, self.part = backbone, part
        self.shared: SharedLayers | None = None
        self.moved: tf.Tensor | None = None
        shapes = {name: list(weight.shape) for name, weight in backbone.layers[0].items()}
        size = backbone.architecture["width"] // backbone.architecture["heads"]
        shapes["heads_kernel"][1] = shapes["heads_bias"][0] = 3 * size * part.heads
        shapes["merge_kernel"][0] = size * part.heads
        shapes["expand_kernel"][1] = shapes["expand_bias"][0] = part.feed_forward
        shapes["contract_kernel"][0] = part.feed_forward
        self.layers = [
            {name: tf.Variable(tf.zeros(shape)) for name, shape in shapes.items()}
            for _ in part.layers
        ]

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {
            f"layer_{number}/{name}": variable
            for number, weights in zip(self.part.layers, self.layers, strict=True)
            for name, variable in weights.items()
        }

    def start(self, sample: Callable[[], Sequences]) -> None:
        """Copies the pretrained weights. `sample` gives sequences, if heads or units must go."""
        backbone, part = self.backbone, self.part
        sources: Sequence[Weights] = backbone.layers
        if part[2:] != Slice.whole(backbone.architecture)[2:]:
            sources = narrowed_layers(sample(), part.heads, part.feed_forward)
        for number, weights in zip(part.layers, self.layers, strict=True):
            for name, variable in weights.items():
                variable.assign(sources[number][name])

    def __call__(self, sequences: Sequences, added: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the last states, [tokens, width]. `added` joins the trained layers' input."""
        if self.moved is not None:
            added = self.moved if added is None else added + self.moved
        if self.shared:
            return self.shared(sequences, added)
        states = sequences.states(self.part.frozen_layers)
        states = states if added is None else states + added
        for weights in self.layers:
            states = run_layer(states, sequences.layout, weights, self.backbone.architecture).states
        return states
