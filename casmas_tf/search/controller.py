"""The controller: an LSTM that writes cells, one choice at a time."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from casmas_tf.cells.architecture import build_architectures
from casmas_tf.cells.spec import ACTIVATIONS
from casmas_tf.seeds import derive_seed


class Sample(NamedTuple):
    """Cells as [cells, nodes, 4], each with its log-probability and its choices' summed entropy."""

    architectures: tf.Tensor
    log_probability: tf.Tensor
    entropy: tf.Tensor


class Controller(keras.Model):
    """Makes the 2N - 1 choices in turn: node 0's activation, then each parent and activation.

    The LSTM reads the choice before, and each choice has an output layer of its own. Those start
    at zero, so at first every cell is equally likely.

    >>> sample = Controller(nodes=3)(tf.constant([0, 1]), count=5)
    >>> tuple(sample.architectures.shape)
    (5, 3, 4)

    Args:
        output, state: The options of every cell, as in `CellSpec`.
    """

    def __init__(
        self,
        nodes: int,
        *,
        units: int = 100,
        temperature: float = 1.0,
        output: str = "leaves",
        state: str = "output",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.nodes, self.units, self.temperature, self.seed = nodes, units, temperature, seed
        self.options = {"output": output, "state": state}
        self.sizes = [len(ACTIVATIONS)]
        for node in range(1, nodes):
            self.sizes += [node, len(ACTIVATIONS)]

        def uniform(name: str, limit: float) -> keras.Initializer:
            return keras.initializers.RandomUniform(-limit, limit, seed=derive_seed(seed, name))

        self.lstm = keras.layers.LSTMCell(
            units,
            kernel_initializer=uniform("kernel", 0.1),
            recurrent_initializer=uniform("recurrent_kernel", 0.1),
        )
        self.lstm.build((None, units))
        # A row for the start, then one for each option of each choice.
        options = sum(self.sizes)
        self.choice_vectors = self.add_weight(
            (1 + options, units), uniform("choice_vectors", 1.0), name="choice_vectors"
        )
        self.head_kernel = self.add_weight((units, options), "zeros", name="head_kernel")
        self.head_bias = self.add_weight((options,), "zeros", name="head_bias")
        self.built = True

    @property
    def named_variables(self) -> dict[str, tf.Variable]:
        return {variable.name: variable.value for variable in self.trainable_weights}

    def call(self, seed: tf.Tensor, *, count: int) -> Sample:
        """Draws `count` cells, which follow from the weights and the stateless `seed`."""
        seeds = tf.unstack(tf.random.split(seed, len(self.sizes)))
        kernels = tf.split(self.head_kernel, self.sizes, axis=1)
        biases = tf.split(self.head_bias, self.sizes)
        start, *vectors = tf.split(self.choice_vectors, [1, *self.sizes])

        inputs, states = tf.tile(start, [count, 1]), [tf.zeros([count, self.units])] * 2
        log_probability = entropy = tf.zeros([count])
        choices = []
        for index, size in enumerate(self.sizes):
            hidden, states = self.lstm(inputs, states)
            scores = tf.nn.log_softmax((hidden @ kernels[index] + biases[index]) / self.temperature)
            choices.append(tf.random.stateless_categorical(scores, 1, seeds[index], tf.int32)[:, 0])
            chosen = tf.one_hot(choices[-1], size)
            log_probability += tf.reduce_sum(chosen * scores, axis=1)
            entropy -= tf.reduce_sum(tf.exp(scores) * scores, axis=1)
            inputs = chosen @ vectors[index]

        parents = tf.stack([tf.zeros([count], tf.int32), *choices[1::2]], axis=1)
        architectures = build_architectures(parents, tf.stack(choices[::2], axis=1), **self.options)
        return Sample(architectures, log_probability, entropy)

    def get_config(self) -> dict[str, Any]:
        names = ("nodes", "units", "temperature", "seed", "name")
        return {**{name: getattr(self, name) for name in names}, **self.options}
