"""`casmas predict`."""

from collections.abc import Iterator, Sequence
from typing import Any

from casmas_tf.data.tables.writing import Sheet, write_sheet
from casmas_tf.files import FORMAT
from casmas_tf.kinds.abilities import Reviews
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.given_input import with_input_file
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.settings import PredictSettings


def run_predict(settings: PredictSettings) -> Any:
    """Runs an exported model on new input.

    Returns:
        A list with an answer for each example, in order. A classifier gives a `label`, its
        `confidence` and the `probabilities`, a regressor gives a `score`, and a captioner gives a
        `caption`. With `output`, the answers go to that file instead, and the result is a dict with
        the number of `rows`, and with a `threshold` also of the `unsure` ones.

    Raises:
        UserError: The model or the input cannot be read, or they do not fit each other.
    """
    model = find_model(settings)
    kind = kind_named(model.card["kind"])
    if settings.top_k > 1 or settings.threshold:
        require(kind.name, Reviews, "--threshold" if settings.threshold else "--top_k")
    trained = kind.trained_model(model)
    with with_input_file(settings, trained.text_columns) as given:
        if settings.output:
            return _write(trained.answer_sheet(given), settings)
        return trained.answer_input(given)


def _write(sheet: Sheet, settings: PredictSettings) -> dict[str, Any]:
    result = {"format": FORMAT, "command": "predict", "rows": sheet.size}
    if settings.threshold:
        sheet = sheet._replace(rows=_counting_unsure(sheet, result))
    output = write_sheet(settings.output, sheet)
    return {**result, "output": str(output)}


def _counting_unsure(sheet: Sheet, result: dict[str, Any]) -> Iterator[Sequence[Any]]:
    place, result["unsure"] = sheet.columns.index("unsure"), 0
    for row in sheet.rows:
        result["unsure"] += row[place]
        yield row
