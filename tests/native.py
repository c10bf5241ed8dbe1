"""Holds an export to what TF Serving asks of it, on the C++ loader that the server uses."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from casmas_tf.export import saved_models
from casmas_tf.export.samples import input_specs, sample_inputs
from casmas_tf.kinds.registry import KINDS

# Of the libraries in tensorflow_text's `ops_lib`, which the server links, those of tokenizers.
TEXT_LIBRARIES = (
    "fast_wordpiece_tokenizer",
    "normalize_ops",
    "regex_split_ops",
    "sentencepiece_tokenizer",
)
# The wheel's library has these too. The server has no Python, and runs with XLA off.
NOT_IN_THE_SERVER = ("Xla", "Cudnn", "PyFunc", "TPU")
# The runtime puts its own in the place of these.
WITHOUT_KERNELS = {"Placeholder", "PartitionedCall", "StatefulPartitionedCall"}
STRINGS = {name: one for kind in KINDS.values() for name, one in kind.string_samples.items()}


def graph_of(export):
    content = (Path(export) / "saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]


def ops_of(export):
    graph = graph_of(export).graph_def
    nodes = [*graph.node, *(node for one in graph.library.function for node in one.node_def)]
    return sorted({node.op for node in nodes} - WITHOUT_KERNELS)


def natively(export, requests):
    """The outputs for each pair of a signature's name and its inputs."""
    if sys.platform != "linux":
        pytest.skip("the C++ library is opened by its name on Linux")
    signatures = graph_of(export).signature_def
    calls = [
        (
            {signatures[name].inputs[key].name: values for key, values in inputs.items()},
            [tensor.name for _, tensor in sorted(signatures[name].outputs.items())],
        )
        for name, inputs in requests
    ]
    card = json.loads((Path(export) / "assets.extra/casmas.json").read_text())
    libraries = TEXT_LIBRARIES if card.get("requires") else ()
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / "export/native_alone.py", *libraries],
        input=pickle.dumps((str(export), ops_of(export), calls)),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    without_kernel, answers = pickle.loads(done.stdout)
    assert not without_kernel, without_kernel
    return [
        dict(zip(sorted(signatures[name].outputs), arrays, strict=True))
        for (name, _), arrays in zip(requests, answers, strict=True)
    ]


def warmup_requests(export):
    file = tf.data.TFRecordDataset(str(Path(export) / "assets.extra/tf_serving_warmup_requests"))
    logs = map(prediction_log_pb2.PredictionLog.FromString, file.as_numpy_iterator())
    return [
        (
            request.model_spec.signature_name,
            {k: tf.make_ndarray(v) for k, v in request.inputs.items()},
        )
        for request in (log.predict_log.request for log in logs)
    ]


def single_requests(batch):
    """Each row as a client sends it, without padding."""
    for row in range(len(next(iter(batch.values())))):
        one = {name: values[row : row + 1] for name, values in batch.items()}
        if "lengths" in batch:
            one = {k: v[:, : one["lengths"][0]] if v.ndim > 1 else v for k, v in one.items()}
        yield one


def merged(requests):
    """As the server batches them: it pads each tensor with its own first element."""
    batch = {}
    for name in requests[0]:
        tensors = [request[name] for request in requests]
        shape = np.max([tensor.shape for tensor in tensors], axis=0)
        rows = [np.full(shape, tensor.flat[0], object).astype(tensor.dtype) for tensor in tensors]
        for row, tensor in zip(rows, tensors, strict=True):
            row[tuple(map(slice, tensor.shape))] = tensor
        batch[name] = np.concatenate(rows)
    return batch


def assert_same(found, expected, rtol=1e-7):
    if expected.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(found, expected, rtol, atol=1e-3)


def assert_servable(export, rtol=1e-7):
    """Every signature answers 32 requests alike one by one and in a padded batch, and as Python."""
    assert not [op for op in ops_of(export) if any(part in op for part in NOT_IN_THE_SERVER)]
    assert b"_XlaMustCompile" not in (Path(export) / "saved_model.pb").read_bytes()
    signatures, warmup = saved_models.load(export).signatures, warmup_requests(export)
    assert sorted(name for name, _ in warmup) == sorted(signatures)
    requests = []
    for name, signature in signatures.items():
        singles = list(single_requests(sample_inputs(input_specs(signature), STRINGS, rows=32)))
        requests += [(name, inputs) for inputs in (merged(singles), *singles)]
    answers = natively(export, requests + warmup)
    for first in range(0, len(requests), 33):
        (name, batch), (together, *alone) = requests[first], answers[first : first + 33]
        in_python = signatures[name](**{key: tf.constant(value) for key, value in batch.items()})
        for key, values in together.items():
            assert len(values) == 32
            assert_same(values, in_python[key].numpy(), rtol)
            for row, own in zip(values, (answer[key][0] for answer in alone), strict=True):
                own, row = np.array(own, values.dtype), np.array(row, values.dtype)
                assert_same(row[tuple(map(slice, own.shape))] if own.ndim else row, own, rtol)
