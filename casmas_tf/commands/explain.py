"""`casmas explain`."""

from typing import Any

from casmas_tf.files import FORMAT, absolute, write_text
from casmas_tf.kinds.abilities import Explains
from casmas_tf.kinds.registry import require
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.products import rebuilding
from casmas_tf.settings import ExplainSettings


def run_explain(settings: ExplainSettings) -> dict[str, Any]:
    """Shows what each token adds to an answer, or which frames each word of a caption attends to.

    Returns:
        The `rows`, each with the model's answer and its explanation.

    Raises:
        UserError: The model or the input cannot be read, or this kind of model has no explanations.
    """
    model = find_model(settings)
    card, kind = model.card, require(model.card["kind"], Explains, "explain")
    result = {
        "format": FORMAT,
        "command": "explain",
        "kind": card["kind"],
        "task": card["task"],
        "synthetic": card["synthetic"],
        **kind.explain(model, settings, lambda: rebuilding.as_exported(model)),
    }
    if settings.html:
        from casmas_tf.reports.report import render_page

        write_text(absolute(settings.html), render_page("explanation", result=result))
    return result
