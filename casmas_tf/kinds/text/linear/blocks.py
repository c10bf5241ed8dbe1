"""A linear path that reads earlier tasks' frozen weights, and adds a sparse block of its own."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.linear.features import OVERLAP_FIGURES
from casmas_tf.kinds.text.linear.model import Items, LinearPath, Texts, figures_of
from casmas_tf.spaces.model_spec import Choices


class Block(NamedTuple):
    """What one task changed: a row of `values` for each of some hashed items' sorted `keys`.

    Attributes:
        stiffness: The sum of each item's squared feature over the task's training rows. It tells
            later tasks how firmly the row is known, and is not exported.
    """

    keys: tf.Variable
    values: tf.Variable
    stiffness: tf.Variable

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray, stiffness: np.ndarray) -> "Block":
        numbers = (tf.Variable(one, dtype=tf.float32) for one in (values, stiffness))
        return cls(tf.Variable(keys, dtype=tf.int64), *numbers)

    @property
    def width(self) -> int:
        return self.values.shape[1]


class BlockTable:
    """Blocks of one width, sorted together by key. So one lookup serves any number of blocks."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._places = {id(block): place for place, block in enumerate(blocks)}
        keys = np.concatenate([block.keys.numpy() for block in blocks])
        order = np.argsort(keys, kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        owners = np.repeat(np.arange(len(blocks)), [block.keys.shape[0] for block in blocks])
        self.variables = [
            tf.Variable(distinct, name="block_keys"),
            tf.Variable(np.r_[starts, len(keys)].astype(np.int32), name="block_starts"),
            tf.Variable(owners[order].astype(np.int32), name="block_owners"),
            tf.Variable(np.concatenate([b.values.numpy() for b in blocks])[order], name="blocks"),
        ]

    def sums(self, items: Items, blocks: Sequence[Block] = ()) -> tf.Tensor:
        """Returns the outputs of these or else all blocks, as [rows, blocks * width]."""
        keys, starts, owners, values = (variable.read_value() for variable in self.variables)
        places = tf.minimum(tf.searchsorted(keys, items.bag.keys), keys.shape[0] - 1)
        first = tf.gather(starts, places)
        is_known = tf.gather(keys, places) == items.bag.keys
        ranges = tf.ragged.range(first, tf.where(is_known, tf.gather(starts, places + 1), first))
        entries = ranges.flat_values
        # Counts the ranges that have ended before each entry, which is faster than `value_rowids`.
        ends = tf.math.unsorted_segment_sum(
            tf.ones_like(first), ranges.row_splits[1:], tf.size(entries) + 1
        )
        item = tf.cumsum(ends)[:-1]
        scales = tf.gather(items.normalised(items.frequencies), item)
        rows, count = tf.shape(items.overlap)[0], len(self._places)
        segments = tf.gather(tf.cast(items.bag.rows, tf.int32) * count, item)
        sums = tf.math.unsorted_segment_sum(
            tf.gather(values, entries) * scales[:, None],
            segments + tf.gather(owners, entries),
            rows * count,
        )
        wanted = [self._places[id(block)] for block in blocks] or list(range(count))
        own = tf.gather(tf.reshape(sums, [rows, count, values.shape[1]]), wanted, axis=1)
        return tf.reshape(own, [rows, len(wanted) * values.shape[1]])


def tables_of(blocks: Iterable[Block]) -> dict[int, BlockTable]:
    """Returns a table for each width."""
    by_width: dict[int, list[Block]] = {}
    for block in blocks:
        by_width.setdefault(block.width, []).append(block)
    return {width: BlockTable(own) for width, own in sorted(by_width.items())}


class ReadingPath:
    """Sums the outputs of a root and of blocks, a bias, and a linear function of any figures.

    The root is the linear path of the first task of a line, and each later task has added a block.
    The last block is this task's. Each of these parts has some rows of `mix`, which turn its
    outputs into this task's outputs, and an `emphasis` that scales them for this task alone.

    A block reads an item's (1 + log count), scaled so that each group of a row has the length 1.
    Unlike TF-IDF that depends on no task's texts, so blocks can be added together.

    Attributes:
        tables: If the path is one of several in an export, the tables that hold all their blocks.
    """

    def __init__(
        self, root: LinearPath, blocks: Sequence[Block], *, outputs: int, columns: int
    ) -> None:
        self.root, self.blocks, self.outputs, self.columns = root, list(blocks), outputs, columns
        self.tables: dict[int, BlockTable] = {}
        shapes = {
            "mix": [root.outputs + sum(block.width for block in blocks), outputs],
            "figure_kernel": [columns + (OVERLAP_FIGURES if root.is_pair else 0), outputs],
            "bias": [outputs],
        }
        self.own = {name: tf.Variable(tf.zeros(shape), name=name) for name, shape in shapes.items()}
        self.own["emphasis"] = tf.Variable(tf.ones([1 + len(blocks)]), name="emphasis")

    @classmethod
    def described(
        cls, choices: Choices, *, is_pair: bool, outputs: int, columns: int
    ) -> "ReadingPath":
        """Makes a path with the sizes that `choices` give, ready to be given its weights."""
        size, root_outputs, root_columns = map(int, str(choices["root"]).split("x"))
        root = LinearPath(is_pair=is_pair, outputs=root_outputs, size=size, columns=root_columns)
        shapes = [[*map(int, shape.split("x"))] for shape in str(choices["blocks"]).split()]
        blocks = [
            Block.of(np.zeros(n, int), np.zeros([n, width]), np.zeros(n)) for n, width in shapes
        ]
        return cls(root, blocks, outputs=outputs, columns=columns)

    @property
    def choices(self) -> Choices:
        """The sizes, as in {"root": "42000x2x0", "blocks": "18000x1 21000x1"}."""
        return {
            "root": f"{self.root.size}x{self.root.outputs}x{self.root.columns}",
            "blocks": " ".join(f"{block.keys.shape[0]}x{block.width}" for block in self.blocks),
        }

    @property
    def variables(self) -> dict[str, tf.Variable]:
        found = {f"root/{name}": variable for name, variable in self.root.variables.items()}
        for place, block in enumerate(self.blocks):
            found |= {f"block_{place}/{name}": one for name, one in block._asdict().items()}
        return found | self.own

    @property
    def weights(self) -> list[tf.Variable]:
        """The variables that the path's own export needs."""
        merged = self._merged.variables if self.blocks else []
        return [*self.root.weights, *merged, *self.own.values()]

    def __call__(self, texts: Texts) -> tf.Tensor:
        """Returns [texts or pairs, outputs]."""
        items, mix = self.root.items(texts), self.scaled_mix()
        outputs = self._of_root(items) @ tf.gather(mix, list(self.mix_rows(0)))
        for width, table in self.tables.items():
            if parts := self._parts_of(width):
                rows = [row for part in parts for row in self.mix_rows(part)]
                sums = table.sums(items, [self.blocks[part - 1] for part in parts])
                outputs += sums @ tf.gather(mix, rows)
        if self.blocks and not self.tables:
            outputs += self._merged.sums(items)
        if self.own["figure_kernel"].shape[0]:
            outputs += figures_of(items, texts.columns, self.columns) @ self.own["figure_kernel"]
        return outputs + self.own["bias"]

    def by_part(self, texts: Texts) -> np.ndarray:
        """Returns what the root and each block add to the outputs, [rows, parts, outputs]."""
        items, mix = self.root.items(texts), self.scaled_mix().numpy()
        found = {0: self._of_root(items).numpy()}
        for width, table in tables_of(self.blocks).items():
            parts = self._parts_of(width)
            found |= zip(
                parts, np.split(table.sums(items).numpy(), len(parts), axis=1), strict=True
            )
        return np.stack([found[part] @ mix[self.mix_rows(part)] for part in sorted(found)], axis=1)

    def mix_rows(self, part: int) -> range:
        """Returns the rows of `mix` for the root, which is part 0, or for a block."""
        return range(sum(self._widths[:part]), sum(self._widths[: part + 1]))

    def scaled_mix(self) -> tf.Tensor:
        parts = np.repeat(np.arange(len(self._widths)), self._widths)
        return self.own["mix"] * tf.gather(self.own["emphasis"].read_value(), parts)[:, None]

    def _parts_of(self, width: int) -> list[int]:
        return [part for part, block in enumerate(self.blocks, start=1) if block.width == width]

    def _of_root(self, items: Items) -> tf.Tensor:
        return self.root.outputs_of(self.root.features_of(items, None))

    @property
    def _widths(self) -> list[int]:
        return [self.root.outputs, *(block.width for block in self.blocks)]

    @functools.cached_property
    def _merged(self) -> BlockTable:
        """The sum of the blocks as one block, so that a late task answers as fast as an early one.

        It is built at the first use, which may be in a traced function, from the values of then.
        """
        with tf.init_scope():
            mix = self.scaled_mix().numpy().astype(float)
            keys = np.unique(np.concatenate([block.keys.numpy() for block in self.blocks]))
            values = np.zeros([len(keys), self.outputs])
            for part, block in enumerate(self.blocks, start=1):
                rows = np.searchsorted(keys, block.keys.numpy())
                values[rows] += block.values.numpy() @ mix[self.mix_rows(part)]
            return BlockTable([Block.of(keys, values, np.zeros(0))])
