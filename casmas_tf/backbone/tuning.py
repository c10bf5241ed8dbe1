"""A trainable copy of a slice of the pretrained encoder."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.layers import Weights, run_layer
from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.record import Slice


class TunedLayers:
    """Reads the states of the slice's frozen layers. The word table is never trained.

    So an export holds the table once, and says nothing of which words the training rows had.

    Attributes:
        layers: The weights of each trained layer. They are zeros until `start` has been called.
    """

    def __init__(self, backbone: Backbone, part: Slice) -> None:
        self.backbone, self.part = backbone, part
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
        states = sequences.states(self.part.frozen_layers)
        states = states if added is None else states + added
        for weights in self.layers:
            states = run_layer(states, sequences.layout, weights, self.backbone.architecture).states
        return states


def narrowed_layers(sample: Sequences, heads: int, units: int) -> list[Weights]:
    """Returns every layer with only its most important heads and units, the first the most.

    The importance is how much a head's or a unit's contribution varies over the `sample`. The mean
    contribution of those that are dropped moves into the bias.
    """
    backbone, layers = sample.backbone, list[Weights]()
    architecture = backbone.architecture
    size = architecture["width"] // architecture["heads"]
    for number, frozen in enumerate(backbone.layers):
        activity = run_layer(sample.states(number), sample.layout, frozen, architecture)
        weights = {name: variable.numpy() for name, variable in frozen.items()}
        for outputs, reader, writer, group, count in (
            (activity.heads.numpy(), "heads", "merge", size, heads),
            (activity.units.numpy(), "expand", "contract", 1, units),
        ):
            kernel = weights[f"{writer}_kernel"]
            spreads = outputs.var(axis=0) * (kernel**2).sum(axis=1)
            best = np.argsort(-spreads.reshape(-1, group).sum(axis=1), kind="stable")[:count]
            rows = (group * best[:, None] + np.arange(group)).ravel()
            dropped = np.delete(np.arange(len(kernel)), rows)
            weights[f"{writer}_bias"] += outputs.mean(axis=0)[dropped] @ kernel[dropped]
            weights[f"{writer}_kernel"] = kernel[rows]
            for name in (f"{reader}_kernel", f"{reader}_bias"):
                outer = weights[name].shape[:-1]
                grouped = weights[name].reshape(*outer, len(kernel) // group, -1)
                weights[name] = grouped[..., best, :].reshape(*outer, -1)
        layers.append(weights)
    return layers
