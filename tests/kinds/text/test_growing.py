"""A stored model takes more rows and other classes, from sums in place of its earlier rows."""

import pickle

import numpy as np
import pytest

from casmas_tf import TextClassifier, TextRegressor, UserError, load
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.growing import learning
from casmas_tf.kinds.text.growing.sums import Sums
from casmas_tf.runs.stored_model import StoredModel
from tests.portable import AWKWARD, assert_same_answers, converted
from tests.reviews import review_rows
from tests.samples import contents

QUICK = {"cell": "linear", "verbose": False}
ALL = ("bad", "good", "unsure")


def rows(name, count, labels=ALL):
    return tuple(map(list, zip(*review_rows(name, count, labels), strict=True)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = TextClassifier(**QUICK).fit(*rows("first", 400, ALL[:2]))
    return model.save(tmp_path_factory.mktemp("first"))


def random_sums(count, classes=3):
    generator = np.random.default_rng(count)
    features = np.c_[generator.normal(size=[count, 40]), np.ones(count)].astype(np.float32)
    return features, np.eye(classes)[np.arange(count) % classes], generator.uniform(1, 2, count)


@pytest.mark.parametrize("count", [6, 200])
def test_the_sums_give_ridge_regression_and_survive_being_stored(count):
    features, targets, weights = random_sums(count)
    sums = Sums.empty(41, 1, 1.0, np.zeros(0))
    for part in np.array_split(np.arange(count), 2):
        sums = Sums.of(sums.plus(features[part], targets[part, :1], weights[part]).as_arrays())
    penalty = np.diag([weights.mean()] * 40 + [0])
    weighted = features.T * weights
    expected = np.linalg.solve(weighted @ features + penalty, weighted @ targets[:, :1])
    np.testing.assert_allclose(sums.of_one_output(0).kernel, expected, atol=1e-4)
    assert sums.as_arrays()["gram"].size == (6 * 41 if count == 6 else 41 * 21)


def test_merged_classes_have_the_sums_of_one_and_a_dropped_class_leaves_only_its_spread():
    features, targets, weights = random_sums(90)
    sums = Sums.empty(41, 3, 1.0, np.zeros(0)).plus(features, targets, weights)
    merging = np.array([[1.0, 0], [0, 1], [1, 0]])
    merged = Sums.empty(41, 2, 1.0, np.zeros(0)).plus(features, targets @ merging, weights)
    found = sums.regrouped(merging, are_exclusive=True)
    np.testing.assert_allclose(found.targets, merged.targets, atol=1e-4)
    is_last = targets[:, 2] > 0
    features[is_last] -= np.average(features[is_last], axis=0, weights=weights[is_last])
    dropped = sums.regrouped(np.eye(3)[:, :2], are_exclusive=True)
    np.testing.assert_allclose(dropped.gram, (features.T * weights) @ features, atol=1e-3)


def test_the_order_of_arrival_changes_nothing_and_confidence_stays_calibrated(saved):
    lots = [rows("a", 150, (None, None, "unsure")), rows("b", 90), rows("c", 1)]
    forward, backward = load(saved), load(saved)
    for one, other in zip(lots, reversed(lots), strict=True):
        forward.partial_fit(*one), backward.partial_fit(*other)
    texts, labels = rows("test", 600)
    probabilities = forward.predict_proba(texts)
    np.testing.assert_allclose(backward.predict_proba(texts), probabilities, atol=2e-3)
    accuracy = forward.score(texts, labels)
    assert accuracy > 0.9 and probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)


def test_a_new_class_leaves_the_odds_among_the_earlier_ones_and_a_run_holds_no_row(saved, tmp_path):
    (texts, _), model = rows("test", 50), load(saved)
    before, (secrets, labels) = model.predict_proba(texts), rows("a", 30, (None, None, "unsure"))
    after = model.partial_fit(secrets, labels).predict_proba(texts)
    np.testing.assert_allclose(after[:, 0] / after[:, :2].sum(axis=1), before[:, 0], atol=1e-4)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(again.predict_proba(texts), after, atol=1e-5)
    folder = again.save(tmp_path / "saved")
    stored = b"".join(contents(folder / "checkpoints").values())
    assert not any(text.encode() in stored for text in [*secrets, *rows("first", 400, ALL[:2])[0]])
    assert [file.parent.parent.name for file in folder.rglob("sums/*")] == ["checkpoints"]
    assert load(folder).partial_fit(["xqz zqx"] * 3, ["odd"] * 3).predict(["xqz"]) == ["odd"]

    _, exported = converted(folder, tmp_path / "lite", "litert")
    assert_same_answers(exported, tmp_path / "lite", [Question((t,)) for t in texts[:5] + AWKWARD])


def test_a_corrected_row_and_a_new_wording_change_the_answers(saved):
    texts, labels = rows("first", 400, ALL[:2])
    model, other = load(saved), {"bad": "good", "good": "bad"}[labels[0]]
    before = model.predict_proba(texts[:1])[0, ALL.index(other)]
    wordings = [f"{word} qqq" for word in ("so", "very", "most", "quite", "all", "too")]
    model.partial_fit([texts[0], *wordings], [other, *["bad"] * 6])
    assert model.predict_proba(texts[:1])[0, ALL.index(other)] > 5 * before
    assert model.predict_proba(["qqq"])[0, 0] > 0.85


def test_classes_are_renamed_merged_and_dropped(saved, tmp_path):
    texts, _ = rows("test", 50)
    renamed = load(saved).relabel({"bad": 1, "good": 0})
    assert renamed.classes_.tolist() == [0, 1] and "features" not in str(
        renamed.spec_["members"][-1]
    )
    expected = load(saved).predict_proba(texts)[:, ::-1]
    np.testing.assert_allclose(renamed.predict_proba(texts), expected, atol=1e-6)
    held, (learned, labels) = renamed._held, rows("first", 400, ALL[:2])
    assert renamed.partial_fit(learned, [int(one == "bad") for one in labels])._held is held

    unsure = rows("a", 200, (None, None, "unsure"))
    merged = load(saved).partial_fit(*unsure).relabel({"unsure": "bad"})
    assert merged.score(*rows("test", 300, ("bad", "good", "bad"))) > 0.9
    dropped = load(saved).partial_fit(*unsure).relabel({"bad": None})
    dropped = load(dropped.save(tmp_path / "dropped"))
    assert dropped.classes_.tolist() == ["good", "unsure"]
    assert dropped.score(*rows("test", 300, (None, *ALL[1:]))) > 0.9
    assert dropped.partial_fit(learned, labels).score(*rows("test", 300)) > 0.88
    for wrong, message in [({"Bad": "x"}, "no class 'Bad'"), ({"bad": "good"}, "fewer than two")]:
        with pytest.raises(UserError, match=message):
            load(saved).relabel(wrong)


def test_label_sets_and_scores_take_more_rows():
    def sets(name, count, labels=ALL):
        texts, names = rows(name, count, labels)
        return texts, [[one, "opinion"] if one != "unsure" else [one] for one in names]

    model = TextClassifier(**QUICK).fit(*sets("first", 400, ALL[:2]))
    assert model.partial_fit(*sets("more", 400)).score(*sets("test", 300)) > 0.8

    def scores(name, count):
        texts, names = rows(name, count)
        return texts, [10.0 * ALL.index(one) for one in names]

    model = TextRegressor(**QUICK).fit(*scores("first", 40))
    before = model.score(*scores("test", 300))
    assert model.partial_fit(*scores("more", 600)).score(*scores("test", 300)) > before + 0.4


def test_of_many_rows_the_sums_take_a_sample_that_keeps_each_class(monkeypatch, tmp_path):
    monkeypatch.setattr(learning, "_MOST_ROWS", 30)
    texts, labels = rows("first", 300, ALL[:2])
    model = TextClassifier(**QUICK).fit([*texts, "xqz", "zqx"], [*labels, "rare", "rare"])
    memory = StoredModel.load(model.save(tmp_path) / "checkpoints/model.npz")
    sums = Sums.of(memory.sums_of("model"))
    assert sums.rows < 80
    np.testing.assert_allclose(sums.sizes, [*map(labels.count, ALL[:2]), 2], rtol=1e-4)
