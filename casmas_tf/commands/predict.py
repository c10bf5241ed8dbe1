"""`casmas predict`."""

from typing import Any

from casmas_tf.pipeline.model_lookup import find_model
from casmas_tf.pipeline.task_building import KINDS
from casmas_tf.settings import PredictSettings


def run_predict(settings: PredictSettings) -> list[dict[str, Any]]:
    """Each row's `label` and class `probabilities`, or each `clip`'s `caption`, in order."""
    model = find_model(settings)
    return KINDS[model.card["kind"]].predict(model, settings)
