"""`casmas predict`."""

from pathlib import Path
from typing import Any

from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.pairs import read_unlabelled
from casmas_tf.experiments.models import find_model
from casmas_tf.settings import PredictSettings


def run_predict(settings: PredictSettings) -> list[dict[str, Any]]:
    """The `label` and class `probabilities` of each row of the input, in order."""
    model = find_model(settings)
    finder = ColumnFinder(Columns(settings.first_column, settings.second_column), model.columns)
    return list(model.classify(*read_unlabelled(Path(settings.input).expanduser(), finder)))
