"""The JSON of TF Serving's REST API, by its `api_rest.md` and `json_tensor.cc`."""

import base64
import json
import reprlib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np

from casmas_tf.data.tables.table import MAX_FIELD
from casmas_tf.export.saved_models import DEFAULT

Tensors = dict[str, np.ndarray]


class Refusal(Exception):
    """Answers a request with this status, and with the message as its `error`."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class PredictRequest(NamedTuple):
    """The `inputs` have equally many rows. `by_row` says whether they came as `instances`."""

    signature: str
    inputs: Tensors
    by_row: bool


def read_request(
    body: bytes, signatures: Mapping[str, Mapping[str, Any]], max_rows: int
) -> PredictRequest:
    """Reads a request in row form or in column form.

    Args:
        signatures: The `tf.TensorSpec` of each input of each signature.
    """
    try:
        request = json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise Refusal("The body must be a JSON object with either 'instances' or 'inputs'.")
    signature = request.get("signature_name", "")
    if not isinstance(signature, str) or (signature or DEFAULT) not in signatures:
        raise Refusal(
            f"'signature_name' must be one of {', '.join(signatures)}, but is "
            f"{reprlib.repr(signature)}."
        )
    signature, by_row = signature or DEFAULT, "instances" in request
    specs = signatures[signature]
    columns = _of_rows(request["instances"], specs) if by_row else _named(request["inputs"], specs)
    for name in specs:
        if not isinstance(rows := columns[name], list) or not rows:
            raise Refusal(f"'{name}' must be a list of at least one row: {reprlib.repr(rows)}.")
        if len(rows) > max_rows:
            raise Refusal(f"'{name}' has {len(rows):,} rows, and the limit is {max_rows:,}.")
    if len({len(columns[name]) for name in specs}) > 1:
        counts = " and ".join(f"'{name}' has {len(columns[name])}" for name in specs)
        raise Refusal(f"All inputs must have equally many rows, but {counts}.")
    inputs = {name: _tensor(name, columns[name], spec) for name, spec in specs.items()}
    return PredictRequest(signature, inputs, by_row)


def response_to(request: PredictRequest, outputs: Tensors) -> dict[str, Any]:
    """Answers in the form of the request. The name of a lone output is left out."""
    columns = {name: _listed(values) for name, values in outputs.items()}
    key = "predictions" if request.by_row else "outputs"
    if len(columns) == 1:
        return {key: next(iter(columns.values()))}
    if not request.by_row:
        return {key: columns}
    rows = zip(*columns.values(), strict=True)
    return {key: [dict(zip(columns, row, strict=True)) for row in rows]}


def _of_rows(instances: Any, specs: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(instances, list):
        raise Refusal(f"'instances' must be a list, but is {reprlib.repr(instances)}.")
    rows = [_named(instance, specs) for instance in instances]
    if len({_has_names(instance) for instance in instances}) > 1:
        raise Refusal("'instances' must hold either objects or plain values, and not both.")
    if unknown := sorted({name for row in rows for name in row} - {*specs}):
        raise Refusal(f"{reprlib.repr(unknown[0])} is no input. They are {', '.join(specs)}.")
    return {name: [row[name] for row in rows] for name in specs}


def _named(value: Any, specs: Mapping[str, Any]) -> dict[str, Any]:
    """A lone input needs no name."""
    if not _has_names(value):
        if len(specs) > 1:
            raise Refusal(f"Give an object that names the inputs: {', '.join(specs)}.")
        return dict.fromkeys(specs, value)
    if missing := [name for name in specs if name not in value]:
        raise Refusal(f"The input '{missing[0]}' is missing. The inputs are {', '.join(specs)}.")
    return value


def _has_names(value: Any) -> bool:
    return isinstance(value, dict) and [*value] != ["b64"]


def _tensor(name: str, rows: list[Any], spec: Any) -> np.ndarray:
    shape, values = [len(rows)], rows
    for size in spec.shape[1:]:
        sizes = {len(value) if isinstance(value, list) else None for value in values}
        if None in sizes or len(sizes) != 1 or size not in (None, *sizes):
            expected = ", ".join(str(size or "any") for size in spec.shape)
            raise Refusal(f"'{name}' must be lists of equal lengths, of the shape [{expected}].")
        shape.append(len(values[0]))
        values = [item for value in values for item in value]
    kinds: set[type] = {str, dict} if spec.dtype.name == "string" else {int}
    kinds |= {float} if spec.dtype.is_floating else set()
    for value in (value for value in values if type(value) not in kinds):
        raise Refusal(f"'{name}' must hold {spec.dtype.name} values: {reprlib.repr(value)}.")
    try:
        values = list(map(_bytes, values)) if str in kinds else values
        with np.errstate(over="raise"):
            return np.array(values, spec.dtype.as_numpy_dtype).reshape(shape)
    except (ValueError, ArithmeticError) as error:
        raise Refusal(f"'{name}' has a value that is no {spec.dtype.name}: {error}.") from None


def _bytes(value: str | dict[str, Any]) -> bytes:
    if isinstance(value, str):
        if len(value) > MAX_FIELD:
            raise Refusal(f"A text has {len(value):,} characters, and the limit is {MAX_FIELD:,}.")
        return value.encode()
    if _has_names(value) or not isinstance(value["b64"], str):
        raise ValueError('bytes are written as {"b64": "..."}')
    return base64.b64decode("".join(value["b64"].split()), validate=True)


def _listed(values: np.ndarray) -> Any:
    if values.dtype == object:
        values = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)(values)
    return values.tolist()
