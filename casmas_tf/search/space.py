"""All the cells that a search may choose from."""

import dataclasses

import tensorflow as tf

from casmas_tf.cells.architecture import ACTIVATION, PARENT, build_architectures
from casmas_tf.cells.spec import ACTIVATIONS


@dataclasses.dataclass(frozen=True)
class CellSpace:
    """A cell is a row of choices: each node's parent, then each node's activation.

    >>> tuple(CellSpace(nodes=3).uniform(tf.constant([0, 1]), count=5).shape)
    (5, 3, 4)

    Attributes:
        output, state: The options of every cell, as in `CellSpec`.
    """

    nodes: int
    output: str = "leaves"
    state: str = "output"

    def uniform(self, seed: tf.Tensor, *, count: int) -> tf.Tensor:
        """Architectures [count, nodes, 4], of which each is as likely as any other."""
        return self._build(random_integers([count, 2 * self.nodes], seed) % self._options)

    def mutate(self, architectures: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Changes one parent or one activation of each cell."""
        choices = tf.concat([architectures[..., PARENT], architectures[..., ACTIVATION]], axis=1)
        free = [index for index, options in enumerate(self._options) if options > 1]
        which, shift = tf.unstack(random_integers([2, architectures.shape[0]], seed))
        places = tf.gather(free, which % len(free))
        shift = 1 + shift % (tf.gather(self._options, places) - 1)
        changes = tf.one_hot(places, 2 * self.nodes, dtype=tf.int32) * shift[:, None]
        return self._build((choices + changes) % self._options)

    @property
    def _options(self) -> list[int]:
        return [1, *range(1, self.nodes), *[len(ACTIVATIONS)] * self.nodes]

    def _build(self, choices: tf.Tensor) -> tf.Tensor:
        parents, activations = tf.split(choices, 2, axis=1)
        return build_architectures(parents, activations, output=self.output, state=self.state)


def random_integers(shape: list[int], seed: tf.Tensor) -> tf.Tensor:
    """So large that their remainders are as good as uniform."""
    return tf.random.stateless_uniform(shape, seed, 0, tf.int32.max, tf.int32)
