"""Writes the programs that casmas hands to XLA as StableHLO, for `gpu_timing.py` to run on a GPU.

    python benchmarks/gpu_programs.py --output=runs/programs

This needs no GPU. Each form of the recurrence gets a file with its forward and backward chunk, so
that the forms can be compared on a machine that has JAX and no TensorFlow.
"""

import argparse
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf

from casmas_tf.cells import fast_unroll
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.packing import CHUNK_STEPS, GPU_ROWS
from casmas_tf.cells.space import cell_space
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.wiring import NodeRecord
from casmas_tf.files import write_text
from casmas_tf.search.controller import Controller

_CELL = CellSpec(("tanh", "relu", "sigmoid", "identity", "tanh", "relu"), (0, 1, 1, 2, 2))
_NODES, _CELLS_PER_UPDATE = len(_CELL.activations), 8
_LOOPS = ("counted at run time", "fixed count", "written out")
_SCAN = fast_unroll._scan


def program(function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Returns the StableHLO, and the values of the arguments that cannot be drawn at random."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    given = enumerate(tf.nest.flatten(arguments))
    return {
        "text": compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo"),
        "given": {at: one.numpy().tolist() for at, one in given if not one.dtype.is_floating},
    }


def chunks(loop: str, units: int, rows: int, precision: str, barriers: bool) -> list[Any]:
    def scan(body: Any, carried: Any, count: Any, arrays: Any, reverse: bool = False) -> Any:
        if loop != "written out":
            count = CHUNK_STEPS if loop == "fixed count" else count
            return _SCAN(body, carried, count, arrays, reverse=reverse)
        results = {}
        for index in sorted(range(CHUNK_STEPS), reverse=reverse):
            carried, results[index] = body(index, carried)
        columns = zip(*(results[index] for index in range(CHUNK_STEPS)), strict=True)
        return carried, [mock.Mock(stack=lambda c=c: tf.stack(c)) for c in columns]

    tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    steps = (tf.ones([CHUNK_STEPS, rows], tf.bool), tf.constant(CHUNK_STEPS))
    state, slots = tf.zeros([rows, units]), tf.zeros([CHUNK_STEPS, rows, units])
    shapes = [[units, 2 * units], [2 * units, units]]
    ahead, back = (
        [tf.zeros(shape, dtype) for _ in range(_NODES)]
        for shape in (shapes[::-1] if units >= fast_unroll.FLIPPED_UNITS else shapes)
    )
    records = [NodeRecord(slots, slots, slots)] * _NODES
    cell, keep = to_architecture(_CELL), fast_unroll._keep if barriers else lambda values: values
    with mock.patch.multiple(fast_unroll, _scan=scan, _keep=keep):
        return [
            program(
                lambda *given: fast_unroll._forward_chunk.python_function(
                    *given, fast_unroll.PerSequence(), False, True
                ),
                *(tf.concat([slots, slots], 2), *steps, state, ahead, cell),
            ),
            program(
                lambda *given: fast_unroll._backward_chunk.python_function(*given, None, False),
                *(slots, *steps, records, state, back, cell),
            ),
        ]


def controller() -> list[Any]:
    """Draws cells, and takes the gradient of their log probability."""
    model = Controller(cell_space(_NODES))

    def update(seed: tf.Tensor) -> Sequence[tf.Tensor]:
        with tf.GradientTape() as tape:
            sample = model(seed, count=_CELLS_PER_UPDATE)
        return tape.gradient(sample.log_probability, model.named_variables)

    return [program(update, tf.constant([0, 1]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    output = parser.parse_args().output
    forms = dict.fromkeys(
        [
            *itertools.product(_LOOPS, (64, 256, 1024), [128], ["tf32"], [False]),
            *itertools.product(_LOOPS[1:], [256], GPU_ROWS, ["tf32"], [False]),
            *itertools.product(_LOOPS[1:2], (256, 1024), [128], ("float32", "bfloat16"), [False]),
            *itertools.product(_LOOPS[1:], [256], [128], ["tf32"], [True]),
        ]
    )
    write_text(output / "00.json", json.dumps({"key": "controller", "programs": controller()}))
    for number, form in enumerate(forms, 1):
        key = "{}, {} units, {} rows, {}".format(*form) + (", barriers" if form[-1] else "")
        content = {"key": key, "programs": chunks(*form)}
        write_text(output / f"{number:02}.json", json.dumps(content))


if __name__ == "__main__":
    main()
