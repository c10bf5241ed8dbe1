import pytest

from casmas_tf import TextClassifier
from tests.estimators.rows import LABELS, TEXTS


@pytest.fixture(scope="session")
def saved_classifier(once):
    """A model search, whose labels a file would have read as two classes and "no label"."""
    model = TextClassifier(trials=1, retrain_epochs=1, units=8, verbose=False)
    return once("classifier", lambda folder: model.fit(TEXTS, LABELS).save(folder))
