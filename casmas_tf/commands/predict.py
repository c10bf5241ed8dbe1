"""`casmas predict`."""

from typing import Any

from casmas_tf.kinds.registry import kind_named
from casmas_tf.pipeline.model_lookup import find_model
from casmas_tf.settings import PredictSettings


def run_predict(settings: PredictSettings) -> list[dict[str, Any]]:
    """Runs an exported model on new input.

    Returns:
        An answer for each example, in order. A classifier gives a `label` and `probabilities`, a
        regressor gives a `score`, and a captioner gives a `caption`.

    Raises:
        UserError: The model or the input cannot be read, or they do not fit each other.
    """
    model = find_model(settings)
    return kind_named(model.card["kind"]).predict(model, settings)
