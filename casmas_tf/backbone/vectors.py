"""Encodes many texts with the frozen encoder."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.files import BackboneFiles
from casmas_tf.backbone.model import backbone_of, describe_backbone
from casmas_tf.bars import Bar

_LETTERS_A_CALL, _TEXTS_A_BLOCK = 4000, 2048


def text_vectors(files: BackboneFiles, texts: Sequence[str]) -> np.ndarray:
    """Returns a vector of length 1 for each text."""
    backbone = backbone_of(describe_backbone(files, texts))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def encoded(batch: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(backbone.pooled(backbone.sequences(backbone.split(batch))), 1)

    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    vectors = np.empty([len(places), backbone.vector_size], np.float32)
    with Bar(None, "encode", len(places), unit=" texts", delay=2) as bar:
        for batch in of_like_length(places, backbone.max_tokens):
            vectors[[places[text] for text in batch]] = encoded(tf.constant(batch)).numpy()
            bar.update(len(batch))
    return vectors if len(places) == len(texts) else vectors[[places[text] for text in texts]]


def of_like_length(texts: Iterable[str], max_tokens: int) -> Iterator[list[str]]:
    """Batches texts. Each block is sorted alone, so a part of the texts costs only its blocks."""
    texts, longest = list(texts), 4 * max_tokens
    for start in range(0, len(texts), _TEXTS_A_BLOCK):
        block = sorted(texts[start : start + _TEXTS_A_BLOCK], key=lambda text: -len(text.encode()))
        while block:
            count = max(_LETTERS_A_CALL // min(len(block[0].encode()) + 8, longest), 1)
            yield block[:count]
            block = block[count:]
