"""The pretrained encoder in ONNX Runtime and LiteRT, with its client's pieces."""

import json

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.backbone.files import find_backbone
from casmas_tf.backbone.model import Backbone
from casmas_tf.export.portable import converting
from casmas_tf.export.portable.contents import Graph
from casmas_tf.export.portable.runtime import Pieces, Runtime
from casmas_tf.export.portable.sequences import GivenSequences, pieces_json, sequence_inputs
from tests.backbone.tiny import write_tiny_encoder
from tests.portable import AWKWARD


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_any_number_of_pairs_gets_the_same_vectors(suffix, tmp_path):
    folder = write_tiny_encoder(tmp_path / "e5-tiny")  # A model of this name has a prefix.
    backbone = Backbone(find_backbone(str(folder)), ())

    def vectors(given):
        return {"vectors": backbone.pooled(GivenSequences(backbone, given, "pairs", True))}

    path = tmp_path / f"model.{suffix}"
    converting.convert(Graph(vectors, sequence_inputs("pairs", None)), path, int8=False)
    (tmp_path / "pieces.json").write_text(json.dumps(pieces_json(backbone)))
    run, pieces = Runtime(path), Pieces(tmp_path / "pieces.json")
    for count in (1, len(AWKWARD)):
        firsts = AWKWARD[:count]
        for seconds in (firsts, firsts[::-1]):
            rows = [list(map(pieces.split, pair)) for pair in zip(firsts, seconds, strict=True)]
            sequences = backbone.sequences(
                *map(backbone.split, map(tf.constant, (firsts, seconds)))
            )
            found = run(pieces.sequences("pairs", rows))["vectors"]
            np.testing.assert_allclose(found, backbone.pooled(sequences), atol=1e-5)
