import json

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.export import saved_models
from casmas_tf.files import json_text
from casmas_tf.planning.model_lookup import read_card


def test_a_diverged_training_leaves_no_model_and_no_nan(pets, tmp_path, casmas):
    flags = ["--cell=conv", "--units=4", "--retrain_epochs=1", "--learning_rate=1e30"]
    error = casmas("train", f"--tasks={pets}", f"--run_dir={tmp_path}", *flags, status=2)
    assert "Training has diverged" in error and not (tmp_path / "export").exists()
    assert not any("NaN" in path.read_text() for path in tmp_path.rglob("*.json"))


@pytest.mark.parametrize("command", ["predict", "evaluate", "publish"])
def test_a_diverged_export_is_refused(command, lstm_run, pets, tmp_path, casmas):
    """Version 0.1.0 exported such models."""
    model = saved_models.load(lstm_run / "export/pets/1")
    serve = saved_models.signature(
        **dict.fromkeys(["first", "second"], tf.TensorSpec([None], tf.string))
    )(lambda first, second: {"label": first, "probabilities": tf.fill([tf.size(first), 3], np.nan)})
    resources = {"labels": model.labels, "vocabulary": model.vocabulary}
    servable = saved_models.Servable({"serving_default": serve}, [], resources)
    saved_models.save(servable, tmp_path / "1", read_card(lstm_run / "export/pets/1"), {})
    flag = {
        "predict": f"--input={pets}",
        "evaluate": f"--tasks={pets}",
        "publish": f"--serving_dir={tmp_path}/s",
    }
    assert "training diverged" in casmas(command, f"--model={tmp_path}/1", flag[command], status=2)


def test_json_has_null_for_a_number_that_is_not_finite():
    assert json.loads(json_text({"a": [float("nan"), 1.0], "NaN": float("inf")})) == {
        "a": [None, 1.0],
        "NaN": None,
    }
