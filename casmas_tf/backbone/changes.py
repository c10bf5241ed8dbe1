"""A task's small change to layers that stay frozen, as in LoRA (Hu et al. 2022).

A change adds `downᵀ up` to some kernels. Each row of `down`, with the same row of `up`, is one
component: it reads one direction of the kernel's input, and writes one of its output.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.record import KERNELS, Ranks

Factors = tuple[tf.Tensor, tf.Tensor]
Shapes = Sequence[tuple[int, int]]
"""The inputs and outputs of each kernel that a change may touch, layer after layer."""


def shapes_of(layers: Sequence[Mapping[str, tf.Variable]]) -> Shapes:
    return [tuple(weights[f"{name}_kernel"].shape) for weights in layers for name in KERNELS]


class Change(NamedTuple):
    """All factors lie end to end in one variable, so that an export of many tasks has few.

    Attributes:
        ranks: The number of components at each of the `shapes`.
    """

    shapes: Shapes
    ranks: Ranks
    values: tf.Variable

    @classmethod
    def zeros(cls, shapes: Shapes, ranks: Ranks, *, trainable: bool = False) -> Self:
        size = int(np.dot(ranks, np.sum(shapes, axis=1)))
        return cls(shapes, ranks, tf.Variable(tf.zeros([size]), trainable=trainable))

    @classmethod
    def of(cls, shapes: Shapes, factors: Sequence[Sequence[np.ndarray]]) -> Self:
        ranks = tuple(len(down) for down, _ in factors)
        return cls(shapes, ranks, tf.Variable(flattened(factors), trainable=False))

    @classmethod
    def joined(cls, changes: Sequence["Change"]) -> Self:
        """Returns the sum of some changes. Each kernel's components keep their order."""
        by_kernel = zip(*(change.arrays() for change in changes), strict=True)
        factors = [[np.vstack(own) for own in zip(*all, strict=True)] for all in by_kernel]
        return cls.of(changes[0].shapes, factors)

    def factors(self) -> list[Factors]:
        """Returns `down` and `up` for each kernel."""
        shapes = self._factor_shapes
        parts = tf.split(self.values, [rank * width for rank, width in shapes])
        matrices = list(map(tf.reshape, parts, shapes))
        return list(zip(matrices[::2], matrices[1::2], strict=True))

    def arrays(self, values: np.ndarray | None = None) -> list[tuple[np.ndarray, np.ndarray]]:
        """Like `factors`, for the variable's values or for others in the same layout."""
        shapes, values = self._factor_shapes, self.values.numpy() if values is None else values
        parts = np.split(values, np.cumsum([rank * width for rank, width in shapes])[:-1])
        matrices = list(map(np.reshape, parts, shapes))
        return list(zip(matrices[::2], matrices[1::2], strict=True))

    @property
    def _factor_shapes(self) -> list[tuple[int, int]]:
        pairs = zip(self.ranks, self.shapes, strict=True)
        return [(rank, width) for rank, shape in pairs for width in shape]


def flattened(factors: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    return np.concatenate([one.ravel() for pair in factors for one in pair], dtype=np.float32)


class Prefix(NamedTuple):
    """The first components of a change, so many at each kernel."""

    change: Change
    ranks: Ranks

    def factors(self) -> Iterator[Factors | None]:
        own = zip(self.ranks, self.change.ranks, self.change.factors(), strict=True)
        for rank, most, (down, up) in own:
            yield None if not rank else (down, up) if rank == most else (down[:rank], up[:rank])


def as_prefixes(lines: Sequence[Sequence[Change]]) -> list[list[Prefix]]:
    """Joins the changes that some tasks read, so that each is held once and applied with others.

    A task reads a line of changes, of which its own is the last. Lines that begin alike share a
    joined change, and each reads as much of it as it has.
    """
    runs, place_of = list[list[Change]](), dict[tuple[bytes, ...], int]()
    places = list[list[int]]()
    for line in lines:
        contents = [change.values.numpy().tobytes() for change in line]
        keys = [tuple(contents[: end + 1]) for end in range(len(line))]
        for at, (key, change) in enumerate(zip(keys, line, strict=True)):
            if key not in place_of:
                before = place_of.get(key[:-1])
                taken = sum(place_of[one] == before for one in keys[:at])
                if before is None or taken < len(runs[before]):
                    before = len(runs)
                    runs.append([])
                runs[before].append(change)
                place_of[key] = before
        places.append([place_of[key] for key in keys])
    joined = list(map(Change.joined, runs))

    def prefix(place: int, count: int) -> Prefix:
        ranks = np.sum([change.ranks for change in runs[place][:count]], axis=0)
        return Prefix(joined[place], tuple(ranks.tolist()))

    return [[prefix(at, len([*same])) for at, same in itertools.groupby(own)] for own in places]


class NewChange:
    """A change while it is trained, under the paper's two conditions.

    It is sparse: a penalty on each component's norm shrinks those that are not needed, and `keep`
    drops them. And it is orthogonal to the earlier changes: it reads no direction that those read
    (Wang et al. 2023).

    Attributes:
        gates: [kernels, rank], with 1 for each component that is still kept.
    """

    def __init__(self, shapes: Shapes, rank: int, seed: int) -> None:
        self.change = Change.zeros(shapes, (rank,) * len(shapes), trainable=True)
        self.gates = tf.Variable(tf.ones([len(shapes), rank]), trainable=False)
        self._bases: list[tf.Tensor | None] = [None] * len(shapes)
        generator = np.random.default_rng(seed)
        start = [
            (generator.normal(0, inputs**-0.5, [rank, inputs]), np.zeros([rank, outputs]))
            for inputs, outputs in shapes
        ]
        self.change.values.assign(flattened(start))

    def avoid(self, earlier: Sequence[Change]) -> None:
        """At least half of each kernel's directions stay free."""
        for place, (down, _) in enumerate(Change.joined(earlier).arrays() if earlier else ()):
            basis = np.linalg.qr(down[: down.shape[1] // 2].T)[0]
            self._bases[place] = tf.constant(basis) if len(down) else None

    def factors(self) -> list[Factors]:
        found, gates = [], tf.unstack(self.gates[..., None])
        for (down, up), basis, own in zip(self.change.factors(), self._bases, gates, strict=True):
            if basis is not None:
                down -= tf.matmul(down @ basis, basis, transpose_b=True)
            found.append((down, own * up))
        return found

    def norms(self) -> tf.Tensor:
        """Returns the sum of the components' norms. Its slope is finite where they start, at 0."""
        squares = [
            tf.reduce_sum(down**2, axis=1) * tf.reduce_sum(up**2, axis=1)
            for down, up in self.change.factors()
        ]
        return tf.reduce_sum(tf.sqrt(tf.stack(squares) + 1e-8))

    def saliences(self, mean_squares: np.ndarray) -> np.ndarray:
        """Estimates what dropping each component would add to the loss (LeCun et al. 1990).

        Args:
            mean_squares: Those of the gradient of each value, which stand in for the curvature.
        """
        terms = self.change.arrays(mean_squares * self.change.values.numpy() ** 2)
        return np.stack([up.sum(axis=1) for _, up in terms])

    def keep(self, ranks: Ranks, saliences: np.ndarray) -> None:
        """Keeps so many of each kernel's components, the most salient."""
        places = np.argsort(np.argsort(-saliences, axis=1, kind="stable"), axis=1)
        self.gates.assign((places < np.array(ranks)[:, None]).astype(np.float32))

    def finished(self) -> Change:
        pairs = zip(self.factors(), self.gates.numpy() > 0, strict=True)
        kept = [[factor.numpy()[is_kept] for factor in own] for own, is_kept in pairs]
        return Change.of(self.change.shapes, kept)
