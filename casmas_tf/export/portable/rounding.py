"""Stores an ONNX graph's large weights in a byte each, or in less.

The runtime multiplies them out as it loads the model, and computes in float32. Its own dynamic
quantization would also round the activations, by a scale that depends on the whole batch.
"""

from typing import Any

import numpy as np
import onnx

_READ_WEIGHTS = ("Conv", "Einsum", "Gather", "Gemm", "MatMul")
_LARGE = 1024  # As in LiteRT's converter, smaller weights stay float32.
_HUGE_TABLE, _WIDE_ROW = 4_000_000, 128
_TABLE_BITS, _DIFFERENCE_BITS = 5, 4
_MOST_DIFFERENCE = 0.3  # Of a twin, in the weight's own spread.
_CLIPPINGS = (1.0, 0.85, 0.7, 0.55, 0.4)


def round_weights(graph: Any) -> None:
    """Most weights become bytes, times a scale for each line along their longest axis.

    Two sorts get fewer bits: a pretrained encoder's word table, with a scale for each word, and a
    fine-tuned kernel, of which only the difference from its frozen twin is stored.
    """
    for attribute in (one for node in graph.node for one in node.attribute if one.HasField("g")):
        round_weights(attribute.g)
    readers = {
        name: node.op_type
        for node in graph.node
        if node.op_type in _READ_WEIGHTS
        for name in node.input
    }
    nodes, in_bytes = _Nodes(graph), dict[str, np.ndarray]()
    for stored in list(graph.initializer):
        name, values = stored.name, onnx.numpy_helper.to_array(stored)
        if name not in readers or values.dtype != np.float32 or values.size < _LARGE:
            continue
        graph.initializer.remove(stored)
        is_table = readers[name] == "Gather" and values.shape[-1] >= _WIDE_ROW
        if is_table and values.size >= _HUGE_TABLE:
            nodes.in_bits(name, values, _TABLE_BITS, axis=1)
        elif twin := _twin_of(values, in_bytes):
            nodes.in_bits(f"{name}/change", values - in_bytes[twin], _DIFFERENCE_BITS, axis=0)
            nodes.add("Add", name, twin, f"{name}/change")
        else:
            in_bytes[name] = nodes.in_bytes(name, values)
    for place, node in enumerate(nodes.made):
        graph.node.insert(place, node)


def _twin_of(values: np.ndarray, earlier: dict[str, np.ndarray]) -> str | None:
    most = _MOST_DIFFERENCE * values.std()
    alike = (name for name, other in earlier.items() if other.shape == values.shape)
    return next((name for name in alike if (values - earlier[name]).std() < most), None)


class _Nodes:
    """Makes the nodes that restore weights. Unlike DequantizeLinear, they fold into constants."""

    def __init__(self, graph: Any) -> None:
        self._graph, self.made = graph, list[Any]()

    def add(self, op: str, name: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """An array among the `inputs` is stored in the graph."""
        names = [one if isinstance(one, str) else f"{name}/{n}" for n, one in enumerate(inputs)]
        for own, values in zip(names, inputs, strict=True):
            if not isinstance(values, str):
                self._graph.initializer.append(onnx.numpy_helper.from_array(values, own))
        self.made.append(onnx.helper.make_node(op, names, [name], **attributes))
        return name

    def in_bytes(self, name: str, values: np.ndarray) -> np.ndarray:
        """Returns the values as the runtime will have them."""
        scales = _largest(values, int(np.argmax(values.shape))) / 127
        rounded = np.round(values / scales).astype(np.int8)
        floats = self.add("Cast", f"{name}/floats", rounded, to=onnx.TensorProto.FLOAT)
        self.add("Mul", name, floats, scales)
        return rounded * scales

    def in_bits(self, name: str, values: np.ndarray, bits: int, axis: int) -> None:
        """Packs as many numbers as fit into each 32 bits, with a scale for each line on `axis`."""
        middle = np.float32(2**bits - 1) / 2

        def levels(scales: np.ndarray) -> np.ndarray:
            return np.round(np.clip(values / scales, -middle, middle) + middle)

        # With so few levels, it pays to cut a line's largest numbers short.
        tried = np.multiply.outer(np.array(_CLIPPINGS, "f4"), _largest(values, axis) / middle)
        errors = [
            (((levels(one) - middle) * one - values) ** 2).sum(axis, keepdims=True) for one in tried
        ]
        scales = np.choose(np.argmin(errors, axis=0), tried)
        shifts = np.arange(0, 33 - bits, bits, dtype=np.uint32)
        digits = np.pad(levels(scales).astype(np.uint32).ravel(), (0, -values.size % len(shifts)))
        words = (digits.reshape(-1, len(shifts)) << shifts).sum(1, np.uint32, keepdims=True)

        step = self.add("BitShift", f"{name}/shifted", words, shifts, direction="RIGHT")
        step = self.add("Mod", f"{name}/digits", step, np.array(2**bits, np.uint32))
        step = self.add("Cast", f"{name}/floats", step, to=onnx.TensorProto.FLOAT)
        step = self.add("Reshape", f"{name}/flat", step, np.array([-1], np.int64))
        step = self.add("Slice", f"{name}/cut", step, *np.array([[0], [values.size]], np.int64))
        step = self.add("Reshape", f"{name}/levels", step, np.array(values.shape, np.int64))
        self.add("Mul", name, self.add("Sub", f"{name}/centred", step, np.array(middle)), scales)


def _largest(values: np.ndarray, axis: int) -> np.ndarray:
    return np.maximum(np.abs(values).max(axis, keepdims=True), 1e-30)
