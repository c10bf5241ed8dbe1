"""Converts a `Graph` to ONNX or to LiteRT."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf.export.portable.contents import Graph
from casmas_tf.features.extras import import_extra

_OPSET = 17


def convert(graph: Graph, path: Path, *, int8: bool) -> None:
    """Writes a `.onnx` or a `.tflite` file. With `int8`, the large weights get a byte each."""
    function = _traced(graph, list(graph.inputs))
    concrete = function.get_concrete_function()
    used = [
        name for name, one in zip(graph.inputs, concrete.inputs, strict=False) if one.consumers()
    ]
    (_to_onnx if path.suffix == ".onnx" else _to_litert)(_traced(graph, used), path, int8)


def _traced(graph: Graph, names: list[str]) -> Any:
    def call(*inputs: tf.Tensor) -> Any:
        return graph.function(dict(zip(names, inputs, strict=True)))

    specs = [tf.TensorSpec.from_spec(graph.inputs[name], name) for name in names]
    return tf.function(call, input_signature=specs, autograph=False)


def _to_onnx(function: Any, path: Path, int8: bool) -> None:
    from_function: Callable[..., Any] = import_extra("tf2onnx.convert", "export").from_function
    model, _ = from_function(function, function.input_signature, opset=_OPSET)
    path.write_bytes(model.SerializeToString())
    if not int8:
        return
    quantization = import_extra("onnxruntime.quantization", "export")
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    # With the full range, a CPU without VNNI instructions overflows the sums of its products.
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"EnableSubgraph": True}}
    quantization.quantize_dynamic(path, path, ["Gather", "MatMul"], **options)


def _to_litert(function: Any, path: Path, int8: bool) -> None:
    root = tf.Module()
    root.variables_read = list(function.get_concrete_function().variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], root
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    path.write_bytes(converter.convert())
