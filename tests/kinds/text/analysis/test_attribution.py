import json
import math

import numpy as np
import pytest

from casmas_tf import ExplainSettings, PredictSettings, run_explain, run_predict
from casmas_tf.kinds.text.analysis.attribution import Attributor
from tests.samples import small_task


def log_odds(row):
    shares = row["probabilities"]
    return math.log(shares[row["label"]] / sum(v for k, v in shares.items() if k != row["label"]))


@pytest.mark.parametrize("run", ["search_run", pytest.param("gru_run", marks=pytest.mark.slow)])
def test_integrated_gradients_sum_to_the_change_in_the_exports_output(run, pets, request):
    settings = ExplainSettings(model=request.getfixturevalue(run), input=pets, rows=5)
    for row in run_explain(settings)["rows"]:
        change = row["evidence"] - row["blank_evidence"]
        total = sum(value for text in row["texts"] for value in text["gradients"])
        assert abs(change) > 0.3 and total == pytest.approx(change, rel=0.01)
        assert row["evidence"] == pytest.approx(log_odds(row), abs=1e-3)


def test_occlusion_is_the_change_that_a_vector_of_zeros_makes(pets):
    task, _ = small_task(pets, "rnn")
    reader, texts = task.preprocessor.reader, ["old brown dog", "the cat"]
    found = Attributor(task.network, reader, task.objective)(texts, 1)
    vectors = task.network.inputs.word_vectors
    vectors[reader.vocabulary(["the"])[0, 0]].assign(np.zeros(8))
    without = float(task.objective.evidence(task(reader(texts)), 1)[0])
    assert found["texts"][1]["tokens"] == ["the", "cat"] and abs(found["evidence"] - without) > 1e-3
    assert found["texts"][1]["occlusion"][0] == pytest.approx(found["evidence"] - without, abs=1e-6)


def test_a_captioner_of_the_zoo_shows_the_frames_that_it_read(casmas, tmp_path):
    np.save(tmp_path / "clip.npy", np.random.default_rng(0).normal(size=(24, 128)))
    given = {"model": "msrvtt-captioner", "input": tmp_path / "clip.npy"}
    flags = [f"--{name}={value}" for name, value in given.items()]
    (row,) = json.loads(casmas("explain", *flags, "--json", f"--html={tmp_path}/a.html"))["rows"]
    assert row["caption"] == run_predict(PredictSettings(**given))[0]["caption"]
    assert row["frames"] == list(range(1, 24, 2))
    np.testing.assert_allclose(np.sum(row["attention"], 1), [1] * len(row["words"]), atol=0.01)
    assert row["caption"] in (tmp_path / "a.html").read_text()
