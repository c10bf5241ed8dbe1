"""A trained language model as an encoder that goes on learning, as in ULMFiT."""

from pathlib import Path

import tensorflow as tf

from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, Encoder, Vectors, spelled_out
from casmas_tf.cells.inputs import Inputs
from casmas_tf.preprocessing.pretrained.language_models import TrainedLanguageModel


class TunedEncoder(Encoder):
    """Runs a trained language model, and concatenates the outputs of all its layers.

    Attributes:
        model: A copy of the language model that nothing else reads.
    """

    def __init__(self, export: Path) -> None:
        self.model = TrainedLanguageModel(str(export), export)
        layers = self.model.saved.layer_weights
        self.input_size = layers[0][0].shape[1]
        self.output_size = self.model.layers * self.model.width
        self.variables, self.depths = dict[str, tf.Variable](), dict[str, int]()
        for layer, weights in enumerate(layers):
            own = {f"layer_{layer}/{place}": weight for place, weight in enumerate(weights)}
            self.variables |= own
            self.depths |= dict.fromkeys(own, len(layers) - layer)

    def bind(self, inputs: Vectors, lengths: tf.Tensor, seed: tf.Tensor | None = None) -> Deferred:
        states = self.model.saved.states(spelled_out(inputs), lengths)
        outputs = tf.reshape(states, [-1, self.output_size])
        return lambda: outputs


class TunedVectors(Inputs):
    """Looks tokens up in the language model's table, which is one of the encoder's variables."""

    def __init__(self, encoder: TunedEncoder) -> None:
        self._vectors, self.variables, self.axes = encoder.model.saved.vectors, {}, {}

    def __call__(
        self, values: tf.RaggedTensor, examples: tf.Tensor, rate: float, seed: tf.Tensor | None
    ) -> tf.Tensor:
        return dropout(self._vectors(values.flat_values), rate, seed)
