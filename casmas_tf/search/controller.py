"""The controller: an LSTM that proposes models, one choice at a time."""

import dataclasses
from typing import Any, NamedTuple, Self

import keras
import msgspec
import tensorflow as tf

from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.search_space import SearchSpace


class Sample(NamedTuple):
    """Models that the controller has drawn.

    Attributes:
        picks: [models, choices], the index of the option that was taken in each choice.
        log_probability, entropy: [models], each summed over the choices.
    """

    picks: tf.Tensor
    log_probability: tf.Tensor
    entropy: tf.Tensor


class Controller(keras.Model):
    """Makes the choices of a search space in order.

    The LSTM reads the previous pick, and each choice has a separate output layer. The output
    layers start at zero, so every model is equally likely at first.

    >>> from casmas_tf.cells.space import cell_space
    >>> tuple(Controller(cell_space(nodes=3))(tf.constant([0, 1]), count=2).picks.shape)
    (2, 5)

    Args:
        units: The hidden size of the LSTM.
        temperature: The logits are divided by this.
        seed: The seed of the initial weights.
    """

    def __init__(
        self,
        space: SearchSpace,
        *,
        units: int = 100,
        temperature: float = 1.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.space, self.sizes = space, space.sizes
        self.units, self.temperature, self.seed = units, temperature, seed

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

    def call(self, seed: tf.Tensor, *, count: int, picks: tf.Tensor | None = None) -> Sample:
        """Draws `count` models, which depend only on the weights and the stateless `seed`.

        If `picks` are given, those models are scored instead.
        """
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
            drawn = tf.random.stateless_categorical(scores, 1, seeds[index], tf.int32)[:, 0]
            choices.append(drawn if picks is None else picks[:, index])
            chosen = tf.one_hot(choices[-1], size)
            log_probability += tf.reduce_sum(chosen * scores, axis=1)
            entropy -= tf.reduce_sum(tf.exp(scores) * scores, axis=1)
            inputs = chosen @ vectors[index]

        return Sample(tf.stack(choices, axis=1), log_probability, entropy)

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("units", "temperature", "seed", "name")}
        return {**config, "space": dataclasses.asdict(self.space)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "space": msgspec.convert(config["space"], SearchSpace)})
