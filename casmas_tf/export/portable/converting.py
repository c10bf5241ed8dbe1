"""Converts a `Graph` to ONNX or to LiteRT."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.export.portable.contents import Graph
from casmas_tf.extras import import_extra

_OPSET = 17


def convert(graph: Graph, path: Path, *, int8: bool) -> None:
    """Writes a `.onnx` or a `.tflite` file. With `int8`, large weights get at most a byte each."""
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
    import_extra("tf2onnx.handler", "export").tf_op("Erfc")(_Erfc)
    # Otherwise tf2onnx copies the graph for each of its passes, which nearly doubles its memory.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    model, _ = from_function(function, function.input_signature, opset=_OPSET)
    if int8:
        from casmas_tf.export.portable.rounding import round_weights

        round_weights(model.graph)
    path.write_bytes(model.SerializeToString())


class _Erfc:
    """TensorFlow's GELU uses this op, which ONNX lacks. It is 1 - erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones([], np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _to_litert(function: Any, path: Path, int8: bool) -> None:
    root = tf.Module()
    root.variables_read = list(function.get_concrete_function().variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], root
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    path.write_bytes(converter.convert())
