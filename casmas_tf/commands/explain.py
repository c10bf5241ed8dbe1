"""`casmas explain`."""

from typing import Any

from casmas_tf.files import FORMAT, absolute, write_text
from casmas_tf.kinds.abilities import Explains
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.given_input import with_input_file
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
    columns = kind_named(card["kind"]).trained_model(model).text_columns
    with with_input_file(settings, columns) as given:
        explained = kind.explain(model, given, lambda: rebuilding.as_exported(model))
    result = {
        "format": FORMAT,
        "command": "explain",
        "kind": card["kind"],
        "task": card["task"],
        "synthetic": card["synthetic"],
        **explained,
    }
    if settings.html:
        from casmas_tf.reports.report import render_page

        write_text(absolute(settings.html), render_page("explanation", result=result))
    return result
