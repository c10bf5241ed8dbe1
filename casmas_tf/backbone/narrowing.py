"""Sorts each layer's heads and feed-forward units by importance. A slice keeps the first."""

import weakref
from typing import NamedTuple

import numpy as np

from casmas_tf.backbone.layers import run_layer
from casmas_tf.backbone.model import Backbone, Sequences

Arrays = dict[str, np.ndarray]


class Block(NamedTuple):
    """One half of a layer. Its `reader`'s columns and its `writer`'s rows run over its `parts`."""

    parts: str
    reader: str
    writer: str


BLOCKS = (Block("heads", "heads", "merge"), Block("units", "expand", "contract"))


class _Ranking(NamedTuple):
    """The `order` of a block's heads or units, and the `means` of the writer's inputs."""

    order: np.ndarray
    means: np.ndarray


# A search builds many slices for one task, and ranking takes a pass through the whole encoder.
_known = weakref.WeakKeyDictionary[Backbone, dict[bytes, list[list[_Ranking]]]]()


def sorted_layers(sample: Sequences) -> list[Arrays]:
    """Returns every layer with its most important heads and units first.

    The importance is how much a head's or a unit's contribution varies over the `sample`. A layer
    also gets "merge_means" and "contract_means", the mean inputs of those two kernels.
    """
    backbone, layers = sample.backbone, list[Arrays]()
    for frozen, rankings in zip(backbone.layers, _rankings(sample), strict=True):
        weights = {name: variable.numpy() for name, variable in frozen.items()}
        for (_, reader, writer), (order, means) in zip(BLOCKS, rankings, strict=True):
            rows = np.arange(len(means)).reshape(len(order), -1)[order].ravel()
            weights[f"{writer}_kernel"] = weights[f"{writer}_kernel"][rows]
            weights[f"{writer}_means"] = means[rows]
            for name in (f"{reader}_kernel", f"{reader}_bias"):
                columns = np.arange(weights[name].shape[-1]).reshape(len(order), -1)[order]
                weights[name] = weights[name].take(columns.ravel(), axis=-1)
        layers.append(weights)
    return layers


def narrowed_layers(sample: Sequences, heads: int, units: int) -> list[Arrays]:
    """Returns every layer with only its most important heads and units.

    The mean contribution of those that are dropped moves into the bias.
    """
    architecture, layers = sample.backbone.architecture, sorted_layers(sample)
    counts = (heads, architecture["heads"]), (units, architecture["units"])
    for weights in layers:
        for (_, reader, writer), (kept, whole) in zip(BLOCKS, counts, strict=True):
            kernel, means = weights[f"{writer}_kernel"], weights.pop(f"{writer}_means")
            rows = len(kernel) * kept // whole
            weights[f"{writer}_kernel"] = kernel[:rows]
            weights[f"{writer}_bias"] = weights[f"{writer}_bias"] + means[rows:] @ kernel[rows:]
            for name in (f"{reader}_kernel", f"{reader}_bias"):
                weights[name] = weights[name][..., : weights[name].shape[-1] * kept // whole]
    return layers


def _rankings(sample: Sequences) -> list[list[_Ranking]]:
    known = _known.setdefault(sample.backbone, {})
    key = np.concatenate([sample.lengths, sample.ids]).tobytes()
    if key not in known:
        known[key] = [_ranked(sample, number) for number in range(len(sample.backbone.layers))]
    return known[key]


def _ranked(sample: Sequences, number: int) -> list[_Ranking]:
    backbone, rankings = sample.backbone, list[_Ranking]()
    weights, architecture = backbone.layers[number], backbone.architecture
    activity = run_layer(sample.states(number), sample.layout, weights, architecture)
    for block, count in zip(BLOCKS, (architecture["heads"], architecture["units"]), strict=True):
        outputs = getattr(activity, block.parts).numpy()
        spreads = outputs.var(axis=0) * (weights[f"{block.writer}_kernel"].numpy() ** 2).sum(axis=1)
        order = np.argsort(-spreads.reshape(count, -1).sum(axis=1), kind="stable")
        if block.parts == "heads" and "distances" in backbone.embeddings:
            order = np.arange(count)  # All of MPNet's layers share one bias for each head's place.
        rankings.append(_Ranking(order, outputs.mean(axis=0)))
    return rankings
