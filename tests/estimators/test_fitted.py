import concurrent.futures
import gc
import json
import logging
import os
import pickle
import shutil
import signal
import tempfile
import threading

import numpy as np
import pytest

from casmas_tf import Tagger, TextClassifier, TextRegressor, UserError, load
from casmas_tf.running import driver
from tests.estimators.rows import LABELS, NEW_TEXTS, SENTENCES, TEXTS, THINGS
from tests.tickets import write_csv

QUICK = {"cell": "linear", "verbose": False}


@pytest.fixture(scope="module")
def classifier(saved_classifier):
    return load(saved_classifier)


def test_a_classifier_answers_in_its_labels_type(classifier):
    answers, probabilities = classifier.predict(NEW_TEXTS), classifier.predict_proba(NEW_TEXTS)
    assert answers.tolist() == classifier.classes_.tolist() == [-1, 0, 1]
    assert answers.dtype.kind == "i" and probabilities.argmax(axis=1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-12)
    assert classifier.score(NEW_TEXTS, [-1, 0, 0], sample_weight=[1, 2, 1]) == 0.75
    assert classifier.predict([]).shape == (0,) and classifier.predict_proba([]).shape == (0, 3)
    assert len(classifier.predict(np.array(["", "\ud800"]))) == 2
    for wrong, message in [("a", "single string"), ([("a", "b")], "single text"), ([None], "None")]:
        with pytest.raises(UserError, match=message):
            classifier.predict(wrong)


def test_a_classifier_shows_its_run(classifier):
    assert sorted(row["trial"] for row in classifier.leaderboard_) == [0, 1]
    assert "linear" in [member["cell"] for member in classifier.spec_["members"]]
    assert "validation rows" in classifier.report_
    assert classifier.report_._repr_html_().startswith('<iframe srcdoc="&lt;')


def test_a_saved_model_serves_the_commands(saved_classifier, classifier, tmp_path, casmas):
    pairs = zip([*NEW_TEXTS, *TEXTS], [-1, 0, 1, *LABELS], strict=True)
    rows = [{"text": text, "label": label} for text, label in pairs]
    path, model = write_csv(tmp_path / "new.csv", rows), f"--model={saved_classifier}"
    answers = list(map(json.loads, casmas("predict", model, f"--input={path}").splitlines()))
    np.testing.assert_allclose(
        [list(answer["probabilities"].values()) for answer in answers[:3]],
        classifier.predict_proba(NEW_TEXTS),
        atol=1e-6,
    )
    scores = json.loads(casmas("evaluate", model, f"--tasks={path}", "--json"))["tasks"]["new"]
    assert (scores["learned_rows"], scores["examples"]["test"]) == (len(TEXTS), 3)


def test_a_model_needs_no_folder(saved_classifier, classifier, tmp_path):
    shutil.copytree(saved_classifier / "export/model", tmp_path / "export")
    bare = load(tmp_path / "export")
    shutil.rmtree(tmp_path / "export")
    assert pickle.loads(pickle.dumps(bare)).predict(NEW_TEXTS).tolist() == [-1, 0, 1]
    assert len(pickle.loads(pickle.dumps(classifier)).leaderboard_) == 2
    assert not hasattr(bare, "leaderboard_")
    with pytest.raises(UserError, match="partial_fit needs the whole run"):
        bare.partial_fit(TEXTS, LABELS)


def test_save_replaces_only_what_it_has_written(classifier, tmp_path):
    classifier.save(classifier.save(tmp_path / "saved"))
    (tmp_path / "saved/.notes").write_text("mine")
    for place in ("saved", "saved/.notes", "."):
        with pytest.raises(UserError, match="new or empty folder"):
            classifier.save(tmp_path / place)
    assert (tmp_path / "saved/.notes").read_text() == "mine"


def test_partial_fit_learns_a_class_and_keeps_the_others(saved_classifier, tmp_path):
    model = load(saved_classifier).set_params(verbose=False)
    texts = [f"the {thing} was cancelled" for thing in THINGS]
    model.partial_fit(texts, [-5] * len(texts)).save(tmp_path / "more")
    assert model.classes_.tolist() == [-5, -1, 0, 1]
    assert load(tmp_path / "more").predict([*NEW_TEXTS, "cancelled"]).tolist() == [-1, 0, 1, -5]
    held = model._held
    assert model.partial_fit(TEXTS, LABELS)._held is held  # None of those rows is new.


def test_a_fit_prints_one_bar_and_leaves_the_process_as_it_was(capfd, monkeypatch, tmp_path):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        collector = gc.isenabled(), gc.get_threshold()
        return handlers, collector, dict(os.environ), gc.get_freeze_count() <= frozen

    def run(plan, **keywords):
        during.append(state())
        return driver_run(plan, **keywords)

    frozen, during, driver_run = gc.get_freeze_count(), [], driver.run
    monkeypatch.setattr(driver, "run", run)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(logging.root, "handlers", [])
    before, threads = state(), threading.enumerate()
    model = TextClassifier(cell="linear").fit(["good", "bad"], [True, False])
    assert model.predict(["good"]).dtype == bool
    assert [state()] == during == [before] and threading.enumerate() == threads
    assert not logging.root.handlers and not list(tmp_path.glob("casmas*"))
    out, err = capfd.readouterr()
    assert not out and err.count("\n") == 1 and err.split("\r")[-1].startswith("fit 100%")


def test_the_reported_score_is_not_of_rows_that_the_model_has_learned():
    """The linear model ends by learning the validation rows, here by heart."""
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in words) for words in random.integers(200, size=[100, 8])]
    labels = random.integers(2, size=len(texts))
    model = TextClassifier(**QUICK, holdout_share=0.4).fit(texts, labels)
    task = model._held.result["tasks"]["model"]
    assert task["selected_on_test"] and task["test"] == task["validation"]


def test_several_labels_are_answered_as_a_matrix(capfd):
    matrix = np.array([[label >= 0, label == 1, False] for label in LABELS])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        model = pool.submit(TextClassifier(**QUICK).fit, TEXTS, matrix).result()
    answers = model.predict(NEW_TEXTS)
    assert answers.dtype == bool and answers.tolist() == matrix[:3].tolist()
    assert model.score(NEW_TEXTS, matrix[:3]) == 1 and not model.predict_proba(TEXTS)[:, 2].any()
    assert capfd.readouterr() == ("", "")


def test_a_regressor_reads_pairs_and_a_column_by_name():
    frame = {"stars": [n % 2 * 10 for n in range(24)], "review": TEXTS, "title": ["Hi"] * 24}
    scores = np.array(LABELS) + np.array(frame["stars"]) / 5
    model = TextRegressor(**QUICK, numeric_columns=["stars"]).fit(frame, scores)
    assert model.score({"id": range(24), **dict(reversed(frame.items()))}, scores) > 0.8
    with pytest.raises(UserError, match="no column 'stars'"):
        model.predict([("a", "b")])


def test_weights_decide_between_rows_that_disagree():
    texts, sentences = TEXTS * 2, SENTENCES * 2
    for heavy in (0, 1):
        labels = np.repeat([0, 1], len(TEXTS))
        model = TextClassifier(**QUICK).fit(texts, labels, np.where(labels == heavy, 9, 1))
        assert (model.predict_proba(TEXTS)[:, heavy] > 0.7).all()
    sides = np.repeat([0, 1], len(SENTENCES))
    tags = [[side, 2, 2] for side in sides]
    for heavy in (0, 1):
        tagger = Tagger(**QUICK).fit(sentences, tags, np.where(sides == heavy, 9, 1))
        assert {tags[0] for tags in tagger.predict(SENTENCES)} == {heavy}


def test_a_tagger_gives_its_tags_back(tmp_path):
    Tagger(**QUICK).fit(SENTENCES, [[1, -1, 2]] * len(SENTENCES)).save(tmp_path)
    tagger = load(tmp_path)
    assert tagger.predict([SENTENCES[0], [], "Bo left Rome"]) == [[1, -1, 2], [], [1, -1, 2]]
    assert tagger.score(SENTENCES[:2], [[1, -1, 2], [1, 1, 1]], [1, 3]) == pytest.approx(0.5)
    with pytest.raises(UserError, match="cannot add to a fitted Tagger"):
        tagger.partial_fit(SENTENCES, SENTENCES)


def test_load_opens_the_zoos_models_of_every_kind():
    pair = ("A man is playing a guitar", "Nobody is playing a guitar")
    assert load("sick-classifier").predict([pair])[0].lower() == "contradiction"
    (answer,) = load("snips-language").predict(["play some"])
    assert answer["perplexity"] > 1
    captioner = load("msrvtt-captioner")
    frames = np.ones([5, captioner.description["feature_width"]])
    assert [answer["clip"] for answer in captioner.predict([frames, frames[:2]])] == ["0", "1"]
    with pytest.raises(UserError, match=r"X\[0\] are 3 wide"):
        captioner.predict([frames[:, :3]])
    with pytest.raises(UserError, match="a cell by itself"):
        load("sick-cell")
