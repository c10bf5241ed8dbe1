"""What the estimators make of their arguments. Nothing here is trained."""

import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from casmas_tf import Tagger, TextClassifier, TextRegressor, UserError
from casmas_tf.estimators.labels import Labels
from casmas_tf.estimators.targets import read_labels
from casmas_tf.running import driver
from tests.estimators.rows import LABELS, SENTENCES, TEXTS

Mood = enum.Enum("Mood", "SAD GLAD")
ABC, NAN = ["a", "b", "c"], float("nan")


class Planned(Exception):
    pass


@pytest.fixture
def planned(monkeypatch):
    """Returns the plan that a fit would carry out."""

    def stop(plan, **_):
        raise Planned(plan)

    def plan_of(model, *arguments, **keywords):
        with pytest.raises(Planned) as stopped:
            model.fit(*arguments, **keywords)
        return stopped.value.args[0]

    monkeypatch.setattr(driver, "run", stop)
    return plan_of


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (TextClassifier, (["a", None, "c"], [0, 1, 0]), r"X\[1\] is missing: it is None"),
        (TextClassifier, (np.array(["a", NAN], object), [0, 1]), r"X\[1\] is missing: it is NaN"),
        (TextClassifier, (ABC, ["x", "y", NAN]), r"y\[2\] is missing: it is NaN"),
        (TextClassifier, (ABC, np.array([0, NAN, 1])), r"y\[1\] is missing"),
        (TextClassifier, (ABC, [["x"], ["y", None], []]), r"A label of y\[1\] is missing"),
        (TextClassifier, (ABC, None), "the target y is None"),
        (TextClassifier, (ABC, [0, 1]), "same length.* 3 rows .* y has 2"),
        (TextClassifier, (ABC, [7, 7, 7]), "only one class, '7'"),
        (TextClassifier, (ABC, [0, 1, 1], [0, 1, 1]), "only one class.* weight above 0"),
        (TextClassifier, ("abc", [0, 1, 0]), "X must be a list .* a single string"),
        (TextClassifier, (ABC, "xyz"), "y must be a list .* a single string"),
        (TextClassifier, ([], []), "X is empty"),
        (TextClassifier, (["", " "], [0, 1]), "Every text of X is empty"),
        (TextClassifier, ([1, 2], [0, 1]), r"X\[0\] must be a text"),
        (TextClassifier, ([ABC, ABC], [0, 1]), "has 3 values"),
        (TextClassifier, ([("a", "b"), "c"], [0, 1]), r"X\[1\] must be a pair"),
        (TextClassifier, (dict.fromkeys("pqr", ABC), [0, 1, 0]), "text_column"),
        (TextClassifier, (ABC, np.full([3, 2], 2)), "matrix of 0 and 1"),
        (TextClassifier, (TEXTS, np.linspace(0, 1, len(TEXTS))), "continuous.*TextRegressor"),
        (TextClassifier, (ABC, [0, 1, 0], [1, -1, 1]), r"sample_weight\[1\] must not be negative"),
        (TextClassifier, (ABC, [0, 1, 0], [1, 1]), "sample_weight has 2"),
        (TextClassifier, (ABC, [0, 1, 0], [0, 0, 0]), "zero for every row"),
        (TextClassifier, (ABC, [0, 1, 0], None, ABC[:1]), r"validation_data must be \(X, y\)"),
        (TextClassifier, (ABC, [0, 1, 0], None, (["d"], [2])), "'2' is not among the classes"),
        (TextRegressor, (ABC, [1, "2", 3]), r"y\[1\] must be a finite number"),
        (TextRegressor, (ABC, [1, 2, np.inf]), r"y\[2\] must be a finite number"),
        (Tagger, ([ABC, ABC], [ABC, ABC[:2]]), r"X\[1\] has 3 tokens but 2 tags"),
        (Tagger, (["a b c"], [ABC]), "list of tokens"),
        (Tagger, ([["a", None]], [["x", "y"]]), r"A token of X\[0\] is missing"),
        (Tagger, ([ABC], [["O"] * 3]), "only one tag"),
        (Tagger, ([ABC, []], [ABC, []]), "only one sentence"),
    ],
)
def test_a_mistake_is_named_with_its_row(model, arguments, message):
    with pytest.raises(UserError, match=message):
        model(trials=1).fit(*arguments)


def test_a_keyword_that_cannot_act_is_refused():
    with pytest.raises(UserError, match="minutes is for a search"):
        TextClassifier(cell="linear", minutes=1).fit(TEXTS, LABELS)
    with pytest.raises(UserError, match="metric of a TextRegressor must be correlation"):
        TextRegressor(metric="accuracy").fit(TEXTS, LABELS)


@pytest.mark.parametrize("model", [TextClassifier(), TextRegressor(), Tagger()])
def test_a_model_that_is_not_fitted_says_so(model):
    uses = [lambda: model.predict(ABC), lambda: model.score(ABC, ABC), lambda: model.save("x")]
    for use in [*uses, lambda: model.leaderboard_, lambda: model.spec_, lambda: model.report_]:
        with pytest.raises(NotFittedError, match="Call fit first"):
            use()


@pytest.mark.parametrize(
    "y",
    [
        [True, False],
        [10, 2, -1],
        [0.5, 1.0],
        [1, "1"],
        ["a", "A", " a", "", "-", "1", "1.0", "a|b", "[0, 1]", "caf\u00e9", "cafe\u0301", "label"],
        np.array([3, 1], np.uint8),
        np.array(["b", "a"], object),
        np.array(["2020-02-02", "2020-01-01"], "datetime64[ns]"),
        [b"x", b"y"],
    ],
)
def test_every_label_is_a_class_and_is_stored_in_its_type(planned, y):
    (data,) = planned(TextClassifier(), TEXTS[: len(y)], y).datasets
    labels = Labels.stored(data.source.given.label_types, ())
    answers = labels.values[labels.places_of([one.label for one in data.files["train"].pairs])]
    assert len(data.classes) == len(y)
    assert list(answers) == list(y)
    assert answers.dtype == (object if list(y) == [1, "1"] else np.asarray(y).dtype)


@pytest.mark.parametrize(
    "y",
    [
        [Mood.GLAD, Mood.SAD],
        [["a|b", "c"], [], ["c"]],
        [{2, 5}, {5}],
        [(0,), (0, 1)],
        np.array([[True, False, False], [True, True, False]]),
        sparse.csr_matrix([[1, 0], [1, 1]]),
    ],
)
def test_labels_come_back_in_their_form(y):
    given = read_labels(y, "y")
    labels = Labels.of(given.values, given.form, given.matrix_dtype)
    chosen = np.array([[value in row for value in labels.values] for row in given.rows])
    answers = labels.answers(chosen)
    if sparse.issparse(y):
        answers, y = answers.toarray(), y.toarray()
    assert [type(row) for row in answers] == [type(row) for row in y]
    assert all(np.all(answer == row) for answer, row in zip(answers, y, strict=True))


def test_a_later_label_keeps_apart_from_one_that_it_resembles():
    labels = Labels.of(np.array(["b", "c"])).including(np.array(["c", "B", "long"]))
    assert labels.values.tolist() == ["B", "b", "c", "long"]
    assert labels.names == ["B (2)", "b", "c", "long"]


def test_every_row_trains_or_validates_and_only_given_keywords_count(planned):
    plan = planned(TextClassifier(units=64), [*TEXTS, ""], [*LABELS, 5])
    (data,) = plan.datasets
    assert data.selects_on_test and data.sizes["validation"] > 0
    assert data.sizes["train"] + data.sizes["validation"] == len(TEXTS) + 1
    assert plan.settings.pinned == ("units",) and not plan.settings.baselines


def test_given_validation_rows_leave_all_others_to_train(planned):
    model = TextClassifier(class_weights={-1: 3}, metric="macro_f1")
    plan = planned(model, TEXTS[3:], LABELS[3:], validation_data=(TEXTS[:3], LABELS[:3]))
    assert [one.first for one in plan.datasets[0].splits["validation"]] == TEXTS[:3]
    assert plan.datasets[0].sizes["train"] == len(TEXTS) - 3
    assert plan.settings.class_weights == ("-1:3",)


def test_weights_follow_their_rows_into_the_splits(planned):
    weights = np.arange(len(TEXTS)) % 4
    (data,) = planned(TextClassifier(), TEXTS, LABELS, weights).datasets
    for split in ("train", "validation"):
        rows = [TEXTS.index(one.first) for one in data.splits[split]]
        assert weights[rows].all()
        np.testing.assert_allclose(data.weights(split), weights[rows] / 2)
    plain, even = (planned(TextClassifier(), TEXTS, LABELS, one).datasets[0] for one in (None, 3))
    assert plain.weights("train") is None and even.fingerprint == plain.fingerprint
    assert planned(TextClassifier(), TEXTS, LABELS, weights + 1).datasets[0].fingerprint != (
        plain.fingerprint
    )
    tags = [["B-PER", "O", "B-LOC"]] * len(SENTENCES)
    (tagged,) = planned(Tagger(), SENTENCES, tags, [1, 3] * 6).datasets
    assert {*tagged.weights("train")} == {0.5, 1.5}


@pytest.mark.parametrize(
    ("tags", "has_spans"),
    [(["B-PER", "O", "B-LOC"], True), (["S-PER", "O", "S-LOC"], False), ([1, -1, 2], False)],
)
def test_tags_are_never_rewritten(planned, tags, has_spans):
    (data,) = planned(Tagger(), SENTENCES, [tags] * len(SENTENCES)).datasets
    assert data.has_spans == has_spans and {*data.tags} == {*map(str, tags)}


@pytest.mark.parametrize("library", ["pyarrow", "pandas"])
def test_two_columns_of_a_frame_are_a_pair(planned, library):
    make = pa.table if library == "pyarrow" else pd.DataFrame
    frame = make({"label": TEXTS, "reply": ["", *TEXTS[1:]], "stars": LABELS})
    inputs = frame.drop(["stars"]) if library == "pyarrow" else frame[["label", "reply"]]
    (data,) = planned(TextClassifier(), inputs, frame["stars"]).datasets
    assert data.classes == ("-1", "0", "1") and data.files["train"].columns.second == "reply"
    assert {len(one.texts) for one in data.files["train"].pairs} == {2}
