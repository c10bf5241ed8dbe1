import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks as checks

from casmas_tf import SearchSettings, Tagger, TextClassifier, TextRegressor, TrainSettings
from tests.estimators.rows import LABELS, NEW_TEXTS, TEXTS

WITHOUT_DATA = [
    checks.check_estimator_cloneable,
    checks.check_estimator_repr,
    checks.check_estimator_tags_renamed,
    checks.check_valid_tag_types,
    checks.check_mixin_order,
    checks.check_no_attributes_set_in_init,
    checks.check_parameters_default_constructible,
    checks.check_do_not_raise_errors_in_init_or_set_params,
    checks.check_get_params_invariance,
    checks.check_set_params,
    checks.check_estimators_unfitted,
    checks.check_requires_y_none,
]
OF_A_FIT = [
    checks.check_estimators_overwrite_params,
    checks.check_estimators_pickle,
    checks.check_fit_check_is_fitted,
    checks.check_methods_subset_invariance,
    checks.check_supervised_y_no_nan,
]


class OnNumbers:
    """scikit-learn's checks give rows of numbers, which this spells out as texts."""

    def fit(self, X, y):
        return super().fit(self.spelled(X), y)

    def _outputs(self, X):
        return super()._outputs(self.spelled(X))

    @staticmethod
    def spelled(X):
        return [" ".join(f"c{at}v{round(2 * x)}" for at, x in enumerate(row)) for row in X]


class NumberClassifier(OnNumbers, TextClassifier):
    pass


class NumberRegressor(OnNumbers, TextRegressor):
    pass


@pytest.mark.parametrize("model", [TextClassifier, TextRegressor, Tagger])
@pytest.mark.parametrize("check", WITHOUT_DATA)
def test_the_checks_of_the_interface(model, check):
    check(model.__name__, model())


@pytest.mark.parametrize(
    ("model", "check"),
    [
        *((NumberClassifier, check) for check in OF_A_FIT),
        (NumberClassifier, checks.check_classifiers_one_label),
        (NumberClassifier, checks.check_classifiers_regression_target),
        (NumberRegressor, checks.check_supervised_y_no_nan),
        (NumberRegressor, checks.check_dict_unchanged),
    ],
)
def test_the_checks_that_fit(model, check):
    check(model.__name__, model(cell="linear", verbose=False))


def test_a_grid_search_scores_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), TextClassifier(verbose=False))
    grid = {"textclassifier__cell": ["linear"]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    search.fit(np.char.upper(TEXTS), LABELS)
    assert search.best_score_ > -np.log(3)
    assert search.predict(np.array(NEW_TEXTS)).tolist() == [-1, 0, 1]


def test_the_keywords_are_flags():
    flags = {*SearchSettings.flag_names(), *TrainSettings.flag_names(), "task", "verbose"}
    for model in (TextClassifier, TextRegressor, Tagger):
        assert {"minutes", "trials", "seed"} < {*inspect.signature(model).parameters} <= flags


def test_a_mistake_is_found_before_tensorflow_is_imported():
    program = """
import sys, casmas_tf
assert "sklearn" not in sys.modules
try:
    casmas_tf.TextRegressor().fit(["a", "b"], [1, 1])
except casmas_tf.UserError:
    sys.exit("tensorflow" in sys.modules)
sys.exit(2)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
