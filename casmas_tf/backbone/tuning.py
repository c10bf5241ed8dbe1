"""A slice of the pretrained encoder that a task trains: as a copy, or through a small change."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.backbone.changes import Change, NewChange, Prefix, as_prefixes, shapes_of
from casmas_tf.backbone.layers import Weights, run_layer
from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.narrowing import narrowed_layers
from casmas_tf.backbone.record import KERNELS, ChangeRanks, Slice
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
        self.layers = self._new_layers()

    def _new_layers(self, *, trainable: bool = True) -> list[dict[str, tf.Variable]]:
        backbone, part = self.backbone, self.part
        shapes = {name: list(weight.shape) for name, weight in backbone.layers[0].items()}
        size = backbone.architecture["width"] // backbone.architecture["heads"]
        shapes["heads_kernel"][1] = shapes["heads_bias"][0] = 3 * size * part.heads
        shapes["merge_kernel"][0] = size * part.heads
        shapes["expand_kernel"][1] = shapes["expand_bias"][0] = part.feed_forward
        shapes["contract_kernel"][0] = part.feed_forward
        return [
            {name: tf.Variable(tf.zeros(own), trainable=trainable) for name, own in shapes.items()}
            for _ in part.layers
        ]

    @property
    def frozen_depth(self) -> int:
        """How many of the pretrained encoder's own layers it reads."""
        return self.part.frozen_layers

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {
            f"layer_{number}/{name}": variable
            for number, weights in zip(self.part.layers, self.layers, strict=True)
            for name, variable in weights.items()
        }

    @property
    def weights(self) -> list[tf.Variable]:
        """The variables that an export needs beside the frozen encoder's."""
        return list(self.variables.values())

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
        for weights in self._running():
            states = run_layer(states, sequences.layout, weights, self.backbone.architecture).states
        return states

    def _running(self) -> Iterator[Weights]:
        return iter(self.layers)


class ChangedLayers(TunedLayers):
    """Frozen layers with earlier tasks' frozen changes, and then a change of the task's own.

    Attributes:
        layers: The pretrained encoder's own, or else a frozen copy of an earlier task's.
        line: The changes that are finished.
        new: The task's own change, until `finish` has moved it to the `line`.
    """

    def __init__(self, backbone: Backbone, part: Slice, changes: ChangeRanks, seed: int) -> None:
        self._is_copy = changes.on_tuned
        super().__init__(backbone, part)
        shapes = shapes_of(self.layers)
        self.line = [Change.zeros(shapes, ranks) for ranks in changes.line]
        self.new = None if changes.own else NewChange(shapes, changes.rank, seed)

    def _new_layers(self, *, trainable: bool = False) -> list[dict[str, tf.Variable]]:
        if self._is_copy:
            return super()._new_layers(trainable=False)
        return [self.backbone.layers[number] for number in self.part.layers]

    @property
    def frozen_depth(self) -> int:
        return super().frozen_depth if self._is_copy else self.part.layers[-1] + 1

    @property
    def variables(self) -> dict[str, tf.Variable]:
        found = {f"change_{place}": change.values for place, change in enumerate(self.line)}
        if self.new:
            found |= {"new_change": self.new.change.values}
        return (super().variables if self._is_copy else {}) | found

    @property
    def weights(self) -> list[tf.Variable]:
        changes = [one.change for one in self.prefixes] + ([self.new.change] if self.new else [])
        copied = super().variables.values() if self._is_copy else ()
        return [*copied, *(change.values for change in changes)]

    @functools.cached_property
    def prefixes(self) -> list[Prefix]:
        """The `line` as one change, so that a late task runs nearly as fast as an early one.

        It is built at the first use, which may be in a traced function, from the values of then.
        """
        with tf.init_scope():
            return as_prefixes([self.line])[0]

    def start(self, sample: Callable[[], Sequences]) -> None:
        """Nothing is copied from the pretrained encoder."""

    def finish(self) -> None:
        assert self.new
        self._still_traced = self.new  # Graphs hold their variables weakly.
        self.line, self.new = [*self.line, self.new.finished()], None
        vars(self).pop("prefixes", None)

    def _running(self) -> Iterator[Weights]:
        parts = [one.factors() for one in self.prefixes] + (
            [self.new.factors()] if self.new else []
        )
        by_kernel = zip(*parts, strict=True)
        for weights in self.layers:
            changes: dict[str, Any] = {
                f"{name}_changes": [*filter(None, next(by_kernel))] for name in KERNELS
            }
            yield {**weights, **changes}


def share_layers(all_layers: Sequence[TunedLayers]) -> None:
    """Makes the layers of several tasks, which have not run yet, hold equal weights once."""
    copies = dict[tuple[bytes, ...], list[dict[str, tf.Variable]]]()
    for one in all_layers:
        if one.layers[0] is not one.backbone.layers[one.part.layers[0]]:
            contents = tuple(own.numpy().tobytes() for own in tf.nest.flatten(one.layers))
            one.layers = copies.setdefault(contents, one.layers)
    changed = [one for one in all_layers if isinstance(one, ChangedLayers)]
    for one, prefixes in zip(changed, as_prefixes([one.line for one in changed]), strict=True):
        one.prefixes = prefixes
