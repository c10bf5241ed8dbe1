"""The layers of a language model. Each output depends only on the tokens up to its own."""

import abc

import tensorflow as tf


class CausalLayer(abc.ABC):
    """Reads a text piece by piece, and carries what it has read in a state that begins as zeros.

    Attributes:
        rate_scale: The factor for the learning rate of the layer's weights.
    """

    input_size: int
    output_size: int
    state_size: int
    variables: dict[str, tf.Variable]
    rate_scale = 1.0

    @abc.abstractmethod
    def unroll(
        self,
        inputs: tf.Tensor,
        lengths: tf.Tensor,
        state: tf.Tensor,
        seed: tf.Tensor | None = None,
        dropout_rate: float = 0.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the outputs of all steps, and each row's state after its last real token.

        Args:
            inputs: [rows, steps, input_size].
            lengths: How many steps of each row are real, at least 1. Other outputs mean nothing.
            seed: Turns on training mode.
            dropout_rate: For the layer's inner values, if it has such dropout.
        """

    def extract(self) -> "CausalLayer":
        """Returns an equal layer that holds only the active cell's weights, for export."""
        return self
