"""Converts a `Graph` to ONNX or to LiteRT."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.export.portable.contents import Graph
from casmas_tf.extras import import_extra

_OPSET = 17
_READ_WEIGHTS = ("Conv", "Einsum", "Gather", "Gemm", "MatMul")
_LARGE = 1024  # As in LiteRT's converter, smaller weights stay float32.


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
    import_extra("tf2onnx.handler", "export").tf_op("Erfc")(_Erfc)
    model, _ = from_function(function, function.input_signature, opset=_OPSET)
    if int8:
        _store_in_bytes(model.graph, import_extra("onnx", "export"))
    path.write_bytes(model.SerializeToString())


class _Erfc:
    """TensorFlow's GELU uses this op, which ONNX lacks. It is 1 - erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.ones([], np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _store_in_bytes(graph: Any, onnx: Any) -> None:
    """Replaces each large weight by bytes times a scale for each line along its longest axis.

    The runtime multiplies them out as it loads the model, and computes in float32. Its own dynamic
    quantization would also round the activations, by a scale that depends on the whole batch.
    """
    for attribute in (one for node in graph.node for one in node.attribute if one.HasField("g")):
        _store_in_bytes(attribute.g, onnx)
    weights = {name for node in graph.node if node.op_type in _READ_WEIGHTS for name in node.input}
    for stored in list(graph.initializer):
        name, values = stored.name, onnx.numpy_helper.to_array(stored)
        if name not in weights or values.dtype != np.float32 or values.size < _LARGE:
            continue
        largest = np.abs(values).max(int(np.argmax(values.shape)), keepdims=True)
        scales = np.maximum(largest / 127, np.finfo(np.float32).tiny)
        rounded = np.round(values / scales).astype(np.int8)
        stored.CopyFrom(onnx.numpy_helper.from_array(rounded, f"{name}/bytes"))
        graph.initializer.append(onnx.numpy_helper.from_array(scales, f"{name}/scales"))
        # Unlike DequantizeLinear, these two are folded into a constant.
        cast = onnx.helper.make_node(
            "Cast", [f"{name}/bytes"], [f"{name}/floats"], to=onnx.TensorProto.FLOAT
        )
        graph.node.insert(0, cast)
        graph.node.insert(
            1, onnx.helper.make_node("Mul", [f"{name}/floats", f"{name}/scales"], [name])
        )


def _to_litert(function: Any, path: Path, int8: bool) -> None:
    root = tf.Module()
    root.variables_read = list(function.get_concrete_function().variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], root
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    path.write_bytes(converter.convert())
