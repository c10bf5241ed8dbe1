"""The requests that TF Serving runs before it takes traffic, since the first ones are slow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow_serving.apis import prediction_log_pb2

from casmas_tf.errors import UserError
from casmas_tf.export.samples import StringSamples, sample_inputs

WARMUP = Path("assets.extra", "tf_serving_warmup_requests")


def write_warmup(
    model: Path, inputs: Mapping[str, Mapping[str, tf.TensorSpec]], strings: StringSamples
) -> None:
    """Writes one request for each signature. `inputs` has each signature's inputs, by name.

    A key of `strings` such as "serving_default/task" holds for that signature alone.
    """
    (model / WARMUP).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(model / WARMUP)) as file:
        for name, specs in inputs.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = name
            own = {key.removeprefix(f"{name}/"): sample for key, sample in strings.items()}
            for key, values in sample_inputs(specs, own).items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(values))
            file.write(log.SerializeToString(deterministic=True))


def replay_warmup(model: Path, run: Callable[[str, Any], Mapping[str, Any]]) -> list[Any]:
    """Runs the warm-up requests, as the server will, and returns all their output tensors.

    Args:
        run: Takes a signature's name and its inputs, and returns its outputs.

    Raises:
        UserError: The file is damaged, or a request fails.
    """
    outputs, names = list[Any](), set()
    try:
        for record in tf.data.TFRecordDataset(str(model / WARMUP)).as_numpy_iterator():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            names.add(name := request.model_spec.signature_name)
            inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
            outputs += run(name, inputs).values()
    except (tf.errors.OpError, DecodeError, KeyError, TypeError, ValueError) as error:
        cause = str(error).rpartition("}} ")[2]
        raise UserError(f"The warm-up requests in {model} are damaged: {cause}") from None
    if not names:
        raise UserError(f"The warm-up requests in {model} are damaged: the file is empty.")
    return outputs
