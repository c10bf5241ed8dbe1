import numpy as np
import tensorflow as tf

from casmas_tf.backbone import frozen_encoders
from casmas_tf.backbone.files import find_backbone
from casmas_tf.backbone.frozen_encoders import encoder_of, load_encoder
from casmas_tf.backbone.model import Backbone
from casmas_tf.export import saved_models
from casmas_tf.preprocessing.pretrained.reader import FrozenReader
from tests.backbone.tiny import LAYERS, MAX_TOKENS, write_tiny_encoder


def test_a_lone_network_gets_the_states_of_a_texts_own_pieces(tmp_path):
    folder = str(write_tiny_encoder(tmp_path / "e5-tiny"))  # A model of this name has a prefix.
    encoder, backbone = load_encoder(folder), Backbone(find_backbone(folder), ())
    alone = backbone.sequences(backbone.split(tf.constant(["old dog"])))
    expected = np.stack([alone.states(depth)[-3:-1] for depth in range(LAYERS + 1)], axis=1)
    found = encoder.layer_states(encoder.split(["", "the cat", "old dog"]))
    np.testing.assert_allclose(found[2:], expected, atol=1e-5)

    reader = FrozenReader(encoder, MAX_TOKENS + 1, marked=False)
    assert reader.spelled(["Old dog"]) == [["old", "dog"]] and not encoder.requires
    serve = saved_models.signature(text=tf.TensorSpec([None], tf.string))(
        lambda text: {"states": reader(text).values.flat_values}
    )
    saved_models.save(
        saved_models.Servable({"a": serve}, [], reader.resources), tmp_path / "1", {}, {}
    )
    served = saved_models.load(tmp_path / "1").signatures["a"](text=tf.constant(["a " * 99]))
    assert len(served["states"]) == MAX_TOKENS + 1


def test_a_model_that_keras_hub_has_loaded_keeps_that_loader(tiny_encoder, monkeypatch):
    encoder, asked = load_encoder(str(tiny_encoder)), []
    monkeypatch.setattr(
        frozen_encoders, "_other_encoder", lambda *how: asked.append(how) or encoder
    )
    assert encoder_of(encoder.record) is encoder and not asked
    encoder_of({"name": encoder.name, "digest": encoder.digest, "tokenizer": 3})
    load_encoder(encoder.name, 2)
    assert asked == [(encoder.name, 3), (encoder.name, 2)]
