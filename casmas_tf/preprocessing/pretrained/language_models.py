"""A language model that casmas has trained, as a pretrained encoder."""

from pathlib import Path

import tensorflow as tf

from casmas_tf.files import without_wildcards
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder, digest_of_files


class TrainedLanguageModel(FrozenEncoder):
    """Gives each token its vector, and then the output of each layer of a language model.

    If the model reads in both directions, the forward and backward values are concatenated.

    Attributes:
        saved: The export's attribute `encoder`, which `kinds.language.signatures` defines.
    """

    def __init__(self, name: str, export: Path) -> None:
        with without_wildcards(export) as readable:
            self.saved = tf.saved_model.load(str(readable)).encoder
        tracked = [self.saved, *tf.nest.flatten(self.saved.layer_weights)]
        super().__init__(name, digest_of_files(export.glob("variables/*.data*")), tracked)

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.saved.split(texts)

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        vectors = self.saved.vectors(tokens.flat_values)
        return self.saved.states(vectors, tf.cast(tokens.row_lengths(), tf.int32))
