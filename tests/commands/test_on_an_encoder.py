"""The commands that take a finished run, on a model that holds a pretrained encoder."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import TrainSettings, UserError, run_train
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.planning.resolve import resolve
from casmas_tf.products.rebuilding import settings_of
from casmas_tf.settings import ModelChoice
from tests.native import assert_servable
from tests.samples import pet_rows, write_rows


@pytest.fixture(scope="module")
def tuned_run(tiny_encoder, once):
    def train(folder):
        rows = write_rows(folder.parent / "tuned.tsv", pet_rows(100, 0))
        options = {"cell": tiny_encoder, "retrain_epochs": 1, "learning_rate": 0.01}
        run_train(TrainSettings(tasks=rows, run_dir=folder, baselines=["frozen"], **options))

    return once("tuned", train)


def test_flags_change_the_recipe_of_a_fine_tuning(tiny_encoder, pets, tmp_path):
    def planned(**flags):
        plan = resolve(TrainSettings(tasks=pets, run_dir=tmp_path, **flags))
        assert plan.settings.embeddings == str(tiny_encoder) and plan.settings.cell == "tuned"
        return plan.members[0]["choices"]

    usual = planned(cell=tiny_encoder)
    assert usual["learning_rate"] < 1e-3
    given = {"learning_rate": 0.003, "batch_size": 7}
    changed = planned(cell="tuned", embeddings=tiny_encoder, retrain_epochs=9, **given)
    assert changed == {**usual, **given, "epochs": 9}
    for flags, message in (({"units": 9}, "--units has no"), ({"baselines": ["gru"]}, "gru needs")):
        with pytest.raises(UserError, match=message):
            planned(cell=tiny_encoder, **flags)


def test_the_export_answers_nothing_and_empty_texts_without_further_ops(tuned_run, tiny_encoder):
    model = find_model(ModelChoice(model=tuned_run))
    assert not model.card.get("requires") and settings_of(model).embeddings == str(tiny_encoder)
    for texts in ([], ["", "dog"]):
        given, signatures = tf.constant(texts, tf.string), model.loaded.signatures
        found = signatures["serving_default"](first=given, second=given)["probabilities"]
        vectors = signatures["encode"](text=given)["vectors"]
        assert len(found) == len(vectors) == len(texts) and np.isfinite(found).all()
    assert_servable(model.path)


def test_long_texts_are_asked_in_small_batches_and_keep_their_order(tuned_run, monkeypatch):
    answerer, sizes = Answerer(find_model(ModelChoice(model=tuned_run))), []
    asked = [Question((a * (1, 30)[n % 2], b)) for n, (a, b, _) in enumerate(pet_rows(256, 1))]
    ask = answerer.ask
    monkeypatch.setattr(answerer, "ask", lambda some: sizes.append(len(some)) or ask(some))
    (found,) = answerer.outputs(asked)
    assert len(sizes) > 2
    np.testing.assert_allclose(found, ask(asked), atol=1e-5)


def test_explain_reads_the_text_as_it_was_written(tuned_run, casmas):
    flags = [f"--model={tuned_run}", "--first=The dog, cat猫.", "--second=owl", "--json"]
    (row,) = json.loads(casmas("explain", *flags))["rows"]
    share, gains = row["probabilities"][row["label"]], [one["gradients"] for one in row["texts"]]
    assert row["evidence"] == pytest.approx(np.log(share / (1 - share)), abs=1e-4)
    assert sum(map(sum, gains)) == pytest.approx(row["evidence"] - row["blank_evidence"])


def test_a_zoo_entry_names_its_encoder(tuned_run, tiny_encoder, casmas, tmp_path):
    casmas("zoo", "add", "pets", f"--zoo={tmp_path}", f"--model={tuned_run}")
    entry = find_model(ModelChoice(model="pets", zoo=tmp_path))
    assert "Pretrained encoder" in (entry.path / "README.md").read_text()
    assert settings_of(entry).embeddings == str(tiny_encoder)


@pytest.mark.slow
def test_publish_probe_and_compare(tuned_run, casmas, tmp_path):
    run = shutil.copytree(tuned_run, tmp_path / "run")  # probe adds to the run's report.
    casmas("publish", f"--model={run}", f"--serving_dir={tmp_path}/served")
    assert list(tmp_path.glob("served/*/1/saved_model.pb"))
    (found,) = json.loads(casmas("probe", f"--model={run}", "--json"))["tasks"].values()
    assert "score" in found["probes"]["second_alone"]
    assert "frozen" in casmas("compare", run, "--leaderboard")


@pytest.mark.slow
def test_a_teacher_is_fine_tuned_by_its_own_recipe(tiny_encoder, tmp_path):
    rows = write_rows(tmp_path / "pets.tsv", pet_rows(60, 0))
    run_train(
        TrainSettings(tasks=rows, cell="linear", teacher=tiny_encoder, run_dir=tmp_path / "a")
    )
    (member,) = find_model(ModelChoice(model=tmp_path / "a/teacher/pets")).card["spec"]["members"]
    assert member["cell"] == "tuned" and member["choices"]["batch_size"] < TrainSettings.batch_size
