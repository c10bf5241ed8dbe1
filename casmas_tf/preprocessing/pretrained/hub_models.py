"""TF Hub's models of text: ELMo, the BERT encoders, and those that embed a string."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf.extras import tensorflow_hub
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder, digest_of_files, real_tokens
from casmas_tf.preprocessing.pretrained.tokenizing import bert_tokenizer
from casmas_tf.preprocessing.pretrained.transformers import Transformer
from casmas_tf.preprocessing.words import tokenize

ELMO = "https://tfhub.dev/google/elmo/3"
_BERT_POSITIONS = 512


class _HubModel(FrozenEncoder):
    def __init__(self, name: str, digest: str, model: Any) -> None:
        self._model = model
        super().__init__(name, digest, [model])

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tokenize(texts, lower=False, version=1)


class Elmo(_HubModel):
    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        """The word layer is half as wide as the others, and is repeated."""
        lengths = tf.maximum(tf.cast(tokens.row_lengths(), tf.int32), 1)
        padded = tokens.to_tensor("", shape=tf.stack([tf.size(lengths), tf.reduce_max(lengths)]))
        outputs = self._model.signatures["tokens"](tokens=padded, sequence_len=lengths)
        words = tf.concat([outputs["word_emb"]] * 2, axis=-1)
        layers = (words, outputs["lstm_outputs1"], outputs["lstm_outputs2"])
        return tf.stack([real_tokens(layer, tokens) for layer in layers], axis=1)


class StringEmbedding(_HubModel):
    """A model such as NNLM, which embeds each token without its context."""

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        if callable(self._model):
            return self._model(tokens.flat_values)[:, None]
        return self._model.signatures["default"](tokens.flat_values)["default"][:, None]


def from_handle(name: str) -> FrozenEncoder:
    hub = tensorflow_hub("pretrained")
    folder = Path(hub.resolve(ELMO if name == "elmo" else name))
    model, digest = hub.load(str(folder)), digest_of_files(folder.rglob("*"))
    if "tokens" in model.signatures:
        return Elmo(name, digest, model)
    if not hasattr(model, "vocab_file"):
        return StringEmbedding(name, digest, model)

    def layers(ids: tf.Tensor, mask: tf.Tensor, segments: tf.Tensor) -> Sequence[tf.Tensor]:
        given = {"input_word_ids": ids, "input_mask": mask, "input_type_ids": segments}
        return model(given)["encoder_outputs"]

    tokenizer = bert_tokenizer(model.vocab_file.asset_path.numpy().decode(), {})
    return Transformer(name, digest, [model], tokenizer, layers, _BERT_POSITIONS)
