"""One loaded version of a model, which answers the rows of several requests together."""

import concurrent.futures
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format

from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.cards import import_required
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.sessions import Session
from casmas_tf.export.warmup import WARMUP, replay_warmup
from casmas_tf.products.publishing import depends_on_batch
from casmas_tf.serving.protocol import PredictRequest, Refusal, Tensors

# An encoder is a third faster on two small calls at a time than on one large call.
_BYTES_A_CALL, _BYTES_FOR_AN_ENCODER = 8192, 1500
_CALLS = concurrent.futures.ThreadPoolExecutor(2)


class Version:
    """It is loaded and warmed up on construction, and freed with the last request that holds it.

    Attributes:
        input_specs: The `tf.TensorSpec` of each input of each signature.

    Raises:
        UserError: The model is damaged.
    """

    def __init__(self, model: ExportedModel) -> None:
        import_required(model.card)
        self._session, self._joins_requests = Session(model.path), not depends_on_batch(model)
        descriptions = [model.card, *model.card.get("tasks", {}).values()]
        has_encoder = any("backbone" in description for description in descriptions)
        self._bytes_a_call = _BYTES_FOR_AN_ENCODER if has_encoder else _BYTES_A_CALL
        specs = {name: self._session.input_specs(name) for name in self._session.signatures}
        self.input_specs = {name: inputs for name, inputs in sorted(specs.items()) if inputs}
        if (model.path / WARMUP).exists():
            replay_warmup(model.path, self._session.run)

    @property
    def metadata(self) -> dict[str, Any]:
        definitions = {
            name: json_format.MessageToDict(
                definition,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
            )
            for name, definition in self._session.signatures.items()
        }
        return {"signature_def": {"signature_def": definitions}}

    def batch_key(self, request: PredictRequest) -> Hashable:
        """Requests with equal keys can be joined. Nothing is padded, so their shapes must agree."""
        shapes = tuple(values.shape[1:] for values in request.inputs.values())
        return (self, request.signature, shapes) if self._joins_requests else object()

    def answer(self, requests: Sequence[PredictRequest]) -> list[Tensors | Refusal]:
        """Answers requests with equal keys. A failed batch is halved, until the cause is alone."""
        try:
            return list(self._answer_together(requests))
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            if len(requests) == 1:
                return [Refusal(_cause(error))]
        middle = len(requests) // 2
        return [*self.answer(requests[:middle]), *self.answer(requests[middle:])]

    def _answer_together(self, requests: Sequence[PredictRequest]) -> list[Tensors]:
        """An encoder's memory grows with the square of the longest text, so rows go by length."""
        signature, names = requests[0].signature, list(requests[0].inputs)
        inputs = {name: np.concatenate([one.inputs[name] for one in requests]) for name in names}
        groups = list(batches_by_length(_bytes_of_rows(inputs), self._bytes_a_call))
        calls = ({name: rows[group] for name, rows in inputs.items()} for group in groups)
        run = functools.partial(self._session.run, signature)
        parts = list(_CALLS.map(run, calls) if groups[1:] else map(run, calls))
        order = np.argsort(np.concatenate(groups))
        outputs = {name: _joined([part[name] for part in parts])[order] for name in parts[0]}
        ends = itertools.accumulate((len(one.inputs[names[0]]) for one in requests), initial=0)
        return [
            _without_padding({name: rows[start:end] for name, rows in outputs.items()})
            for start, end in itertools.pairwise(ends)
        ]


def _bytes_of_rows(inputs: Tensors) -> list[int]:
    texts = [values for values in inputs.values() if values.dtype == object]
    rows = range(len(next(iter(inputs.values()))))
    return [sum(len(text) for values in texts for text in values[[row]].flat) for row in rows]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates outputs whose lists may be padded to different widths."""
    if len(parts) == 1 or parts[0].ndim != 2:
        return np.concatenate(parts)
    width, padding = max(part.shape[1] for part in parts), b"" if parts[0].dtype == object else 0
    filled = (np.full([len(part), width - part.shape[1]], padding, part.dtype) for part in parts)
    return np.concatenate([np.hstack(pair) for pair in zip(parts, filled, strict=True)])


def _without_padding(outputs: Tensors) -> Tensors:
    """Cuts a tagger's lists to the width that they have without the other requests of a batch."""
    if "token_counts" not in outputs:
        return outputs
    tokens, spans = outputs["token_counts"].max(), outputs["span_counts"].max()
    return {
        name: rows[:, : spans if name.startswith("span_") else tokens] if rows.ndim == 2 else rows
        for name, rows in outputs.items()
    }


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow puts a traceback of the graph before the cause, and the node's name after it."""
    before_nodes = error.message.partition("\n\t [[")[0]
    return before_nodes.strip().rpartition("\n")[2][:1000]
