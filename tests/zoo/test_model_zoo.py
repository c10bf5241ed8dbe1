"""The zoo that comes with casmas."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import casmas_tf
from casmas_tf import UserError
from casmas_tf.files import bundled, file_digests
from casmas_tf.products.recipes import Recipe
from casmas_tf.zoo.entries import Zoo
from tests.native import assert_servable

ROOT = bundled("model_zoo")
CARDS = {entry.name: entry.card for entry in Zoo(ROOT).entries()}
PATHS = {entry.name: entry.path for entry in Zoo(ROOT).entries()}
TRAINED = [name for name, card in CARDS.items() if card["kind"] != "spec"]
ALONE = """
import sys
sys.modules["casmas_tf"] = None
import tensorflow as tf
for path in sys.argv[1:]:
    print(*sorted(tf.saved_model.load(path).signatures))
"""


def test_it_verifies_and_its_index_is_current(casmas):
    versions = list(ROOT.glob("*/*/saved_model.pb"))
    assert casmas("zoo", "verify", f"--zoo={ROOT}").count("as pinned") == len(versions) > 5
    cards = {name: digest for name, digest in file_digests(ROOT).items() if "/card.json" in name}
    listed = json.loads((ROOT / "index.json").read_text())["cards"]
    assert {f"{version}/card.json": digest for version, digest in listed.items()} == cards


def test_every_entry_loads_with_tensorflow_alone():
    paths = [PATHS[name] for name in TRAINED]
    printed = subprocess.check_output([sys.executable, "-c", ALONE, *paths], text=True)
    assert printed.splitlines() == [" ".join(sorted(CARDS[name]["signatures"])) for name in TRAINED]


@pytest.mark.parametrize(
    "name", ["sick-cell", "sick-classifier", "msrvtt-cell", "msrvtt-captioner"]
)
def test_a_model_server_can_run_it(name):
    assert_servable(PATHS[name])


def test_every_card_gives_credit_and_terms_and_every_recipe_reads():
    for name, card in CARDS.items():
        assert card["summary"] and card["credit"] and card["terms"]
        if name in TRAINED:
            flags = [f"--flagfile={PATHS[name]}/recipe.flags", "--run_dir=unused"]
            settings = Recipe.read(card["recipe"]["command"], flags).settings
            for task in [*settings.tasks, *getattr(settings, "transfer_to", ())]:
                assert f"{task.partition('=data/')[2]}: " in card["get_data"]


@pytest.mark.parametrize("name", ["sick-cell", "continual-snli-cell", "msrvtt-cell"])
def test_the_keras_layers_compute_what_the_saved_model_does(name, tmp_path):
    zoo, given = casmas_tf.zoo, CARDS[name]["pinned"]["embed"]["inputs"]
    given = {key: tf.constant(values) for key, values in given.items()}
    loaded = zoo.load_model(name)
    inputs = loaded.signatures["embed"](**given)
    expected = loaded.signatures["serving_default"](**inputs)["outputs"].numpy()
    real = tf.sequence_mask(inputs["lengths"]).numpy()

    raw = given["text"] if "text" in given else given["features"] * real[..., None]
    model = keras.Sequential([zoo.load_front_end(name), zoo.load_encoder(name)])
    np.testing.assert_allclose(model(raw).numpy()[real], expected[real], atol=1e-4)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(again(raw).numpy()[real], expected[real], atol=1e-4)

    forward = keras.layers.RNN(zoo.load_cell(name), return_sequences=True)
    half = expected[..., : CARDS[name]["units"]]
    np.testing.assert_allclose(forward(inputs["inputs"]).numpy()[real], half[real], atol=1e-4)
    assert len(forward.trainable_weights) == 2 + forward.cell.spec.nodes


def test_a_whole_models_cell_is_that_of_the_cells_entry():
    for direction in ("forward", "backward"):
        one, other = (
            casmas_tf.zoo.load_cell(name, direction=direction).get_weights()
            for name in ("msrvtt-cell", "msrvtt-captioner/1")
        )
        assert all(map(np.array_equal, one, other))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("sick-cel", {}, "Did you mean sick-cell"),
        ("sick-cell/9", {}, "no zoo entry"),
        ("darts-v1", {}, "Give a width"),
        ("sick-cell", {"units": 3}, "64 units, not 3"),
        ("sick-cell", {"direction": "up"}, "forward or backward"),
    ],
)
def test_load_cell_names_a_mistake(name, options, cause):
    with pytest.raises(UserError, match=cause):
        casmas_tf.zoo.load_cell(name, **options)


def test_the_classifier_scores_what_its_card_says(casmas, real_data):
    printed = casmas("evaluate", "--model=sick-classifier", f"--tasks={real_data}/sick", "--json")
    expected = CARDS["sick-classifier"]["scores"]["test"]
    assert json.loads(printed)["tasks"]["sick"]["test"] == pytest.approx(expected, abs=0.1)


def test_list_and_show_need_no_tensorflow():
    code = (
        "import sys; from casmas_tf.cli.main import main\n"
        "main(['zoo', 'list']); main(['zoo', 'show', 'sick-cell'])\n"
        "assert 'tensorflow' not in sys.modules"
    )
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(name in text for name in CARDS) and "non-commercial" in text
