"""Calls a user's `build`, and checks what it returns."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.architecture import edge_count
from casmas_tf.cells.dag_cell import DagCell
from casmas_tf.cells.shared_spec import SearchedCell, SharedSpec
from casmas_tf.cells.spec import CellSpec
from casmas_tf.errors import UserError
from casmas_tf.own_models.feeds import Feed

Build = Callable[[Any], keras.Model]


class Builder:
    """Builds one data set's models, each from the same start.

    Args:
        initial: A trained model, whose weights every new model takes where they fit.
    """

    def __init__(self, build: Build, feed: Feed, initial: keras.Model | None) -> None:
        self._build, self._initial = build, initial
        self._inputs = keras.utils.unpack_x_y_sample_weight(next(iter(feed.whole)))[0]
        self._starts: dict[int, tuple[keras.Variable, np.ndarray]] | None = None

    def __call__(self, cell: CellSpec | SharedSpec, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        model = self._build(cell)
        if not isinstance(model, keras.Model) or getattr(model, "optimizer", None) is None:
            raise UserError(
                "build must return a compiled keras.Model. Call model.compile(optimizer, loss), "
                f"and then return the model. It returned {model!r}."
            )
        if not model.built:
            model(self._inputs)
        if isinstance(cell, SharedSpec):
            self._require_use_of(cell, model)
        if self._initial is not None:
            _copy_weights(self._initial, model)
        if self._starts is None:
            self._starts = {id(weight): (weight, weight.numpy()) for weight in model.weights}
        for weight in model.weights:  # A layer from outside `build` is in every model.
            if id(weight) in self._starts:
                weight.assign(self._starts[id(weight)][1])
        return model

    def _require_use_of(self, shared: SharedSpec, model: keras.Model) -> None:
        if not any(isinstance(one, SearchedCell) and one.spec is shared for one in _parts(model)):
            raise UserError(
                "build never uses its argument, so every cell would score the same. Put "
                "casmas_tf.DagRNN(units, cell) into the model that it returns."
            )


def _parts(model: keras.Model) -> Iterator[keras.Layer]:
    """Yields the layers at any depth that have weights of their own."""
    for layer in model._flatten_layers():  # Keras has no public way into a wrapper's layers.
        if _own_weights(layer):
            yield layer


def _own_weights(layer: keras.Layer) -> list[keras.Variable]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def _copy_weights(source: keras.Model, target: keras.Model) -> None:
    """Pairs the layers in order. It copies the weights whose names and shapes agree."""
    sources, targets = list(_parts(source)), list(_parts(target))
    if len(sources) != len(targets):
        raise UserError(
            f"initial_model has {len(sources)} layers with weights, but the model that build "
            f"returns has {len(targets)}. They must have the same layers in the same order."
        )
    for theirs, ours in zip(sources, targets, strict=True):
        known = {(weight.name, tuple(weight.shape)): weight for weight in _own_weights(theirs)}
        for weight in _own_weights(ours):
            if (other := known.get((weight.name, tuple(weight.shape)))) is not None:
                weight.assign(other)
        if isinstance(theirs, DagCell) and isinstance(ours, SearchedCell):
            _copy_edges(theirs, ours)


def _copy_edges(source: DagCell, target: SearchedCell) -> None:
    for (node, parent), kernel in zip(source.spec.edges, source.edge_kernels, strict=True):
        if node < target.nodes and source.units == target.units:
            target.edge_kernels.value[edge_count(node) + parent].assign(
                tf.convert_to_tensor(kernel)
            )
