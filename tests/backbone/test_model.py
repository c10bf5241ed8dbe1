import json

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from scipy import special

from casmas_tf import UserError
from casmas_tf.backbone.choosing import ENGLISH, MULTILINGUAL, default_for
from casmas_tf.backbone.files import BackboneFiles, find_backbone
from casmas_tf.backbone.model import backbone_of, describe_backbone
from casmas_tf.backbone.record import Slice, cutting_notes
from tests.backbone import tiny

TEXTS = ["the old dog barks", "", "cat", "a very happy owl, next door. " * 20]


def load(folder, texts=TEXTS):
    return backbone_of(describe_backbone(find_backbone(str(folder)), texts))


def vectors_of(backbone, *sides):
    ids = (backbone.split(tf.constant(texts)) for texts in sides)
    return backbone.pooled(backbone.sequences(*ids)).numpy()


def plain_bert(ids, segments):
    """The last states of one sequence, written out from Devlin et al. 2019."""
    weights = tiny.tiny_weights()

    def dense(values, name):
        return values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(values, name):
        standard = (values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True)
        return standard * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": segments}
    states = sum(weights[f"embeddings.{n}_embeddings.weight"][list(at)] for n, at in rows.items())
    states = norm(states, "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(tiny.LAYERS)):
        parts = (dense(states, f"{layer}.attention.self.{n}") for n in ("query", "key", "value"))
        heads = [
            special.softmax(q @ k.T / q.shape[1] ** 0.5, axis=1) @ v
            for q, k, v in zip(*(np.split(one, tiny.HEADS, 1) for one in parts), strict=True)
        ]
        name = f"{layer}.attention.output"
        states = norm(states + dense(np.hstack(heads), f"{name}.dense"), name)
        units = dense(states, f"{layer}.intermediate.dense")
        change = dense(units * special.ndtr(units), f"{layer}.output.dense")
        states = norm(states + change, f"{layer}.output")
    return states


def ids_of(text):
    return [tiny.PIECES.index(piece) for piece in text.split()]


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean_tokens", lambda states: states.mean(0)),
        ("cls_token", lambda states: states[0]),
        ("max_tokens", lambda states: states.max(0)),
    ],
)
def test_a_batch_gets_the_vectors_of_plain_bert_with_the_models_pooling(pooling, pool, tmp_path):
    found = vectors_of(load(tiny.write_tiny_encoder(tmp_path, pooling=pooling)), TEXTS)
    cut = " ".join(("a very happy owl , next door . " * 20).split()[: tiny.MAX_TOKENS - 2])
    for vector, text in zip(found, [*TEXTS[:3], cut], strict=True):
        ids = ids_of(f"[CLS] {text} [SEP]")
        np.testing.assert_allclose(vector, unit(pool(plain_bert(ids, [0] * len(ids)))), atol=1e-5)


def test_a_pair_is_one_sequence_whose_longer_text_is_cut_first(tiny_encoder):
    found = vectors_of(load(tiny_encoder), ["old dog", "owl " * 99], ["cat " * 99, "cat " * 99])
    for vector, (first, second) in zip(found, [("old dog", 35), ("owl " * 18, 19)], strict=True):
        sides = ids_of(f"[CLS] {first} [SEP]"), ids_of("cat " * second + "[SEP]")
        states = plain_bert([*sides[0], *sides[1]], np.repeat([0, 1], [*map(len, sides)]))
        np.testing.assert_allclose(vector, unit(states.mean(0)), atol=1e-5)


def test_the_models_prompt_and_dense_layer_are_applied(tiny_encoder, tmp_path):
    folder, kernel = tiny.write_tiny_encoder(tmp_path), np.eye(3, tiny.WIDTH, dtype=np.float32)
    (folder / "2_Dense").mkdir()
    save_file({"linear.weight": kernel}, folder / "2_Dense/model.safetensors")
    files = {
        "config_sentence_transformers.json": {
            "prompts": {"a": "owl: "},
            "default_prompt_name": "a",
        },
        "2_Dense/config.json": {"bias": False, "activation_function": "torch.nn.modules.Tanh"},
        "modules.json": [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}],
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    states = plain_bert(ids_of("[CLS] owl : cat [SEP]"), [0] * 5)
    np.testing.assert_allclose(
        vectors_of(load(folder), ["cat"])[0], np.tanh(states.mean(0)[:3]), 1e-4
    )


def test_e5_gets_the_prefix_that_only_its_card_names(tmp_path):
    names = ["hf://intfloat/e5-small-v2@abc", "hf://x/multilingual-e5-base", "hf://x/y@e5-1"]
    assert [BackboneFiles(name, tmp_path).prefix for name in names] == ["query: ", "query: ", ""]


def test_a_large_word_table_is_cut_by_script_and_not_by_word(tmp_path, monkeypatch):
    monkeypatch.setattr("casmas_tf.backbone.model._SMALL_TABLE", 0)
    monkeypatch.setattr(tiny, "PIECES", [*tiny.PIECES, "да", "нет", "猫"])
    backbone = load(tiny.write_tiny_encoder(tmp_path), ["да cat", "да"])
    assert backbone.table.shape[0] == len(tiny.PIECES) - 1
    unseen, dropped, unknown = vectors_of(backbone, ["нет", "猫", "犬"])
    assert np.allclose(dropped, unknown, atol=1e-6) and not np.allclose(unseen, unknown, atol=1e-2)


def test_a_stored_model_refuses_other_weights_under_the_same_name(tmp_path):
    record = describe_backbone(find_backbone(str(tiny.write_tiny_encoder(tmp_path))), TEXTS)
    assert "25% of the training texts are longer" in cutting_notes(record)[0]
    tiny.write_tiny_encoder(tmp_path, seed=1)
    with pytest.raises(UserError, match="no longer has the weights"):
        backbone_of(record)


@pytest.mark.parametrize(
    "choices",
    [{"layers": "1 0"}, {"layers": "2"}, {"heads": 5}, {"frozen_layers": 2}, {"layers": "a"}],
)
def test_a_slice_that_the_encoder_lacks_is_refused(choices, tiny_encoder):
    with pytest.raises(UserError, match="slice of the encoder"):
        Slice.of(choices, find_backbone(str(tiny_encoder)).architecture)


def test_the_default_is_multilingual_unless_nearly_all_texts_are_english():
    english = [f"My card has not arrived after {n} days, what can I do?" for n in range(40)]
    german = [f"Meine Karte ist nach {n} Tagen noch nicht angekommen." for n in range(10)]
    assert default_for([[*english, german[0]]]) == ENGLISH
    assert (
        default_for([[*english, *german]]) == default_for([english, ["酒店很好"]]) == MULTILINGUAL
    )
