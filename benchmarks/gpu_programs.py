"""Writes the programs that casmas hands to XLA as StableHLO, for `gpu_timing.py` to run on a GPU.

    python benchmarks/gpu_programs.py --output=runs/programs

This needs no GPU. Each form of the recurrence gets a file with its forward and backward chunk, so
that the forms can be compared on a machine that has JAX and no TensorFlow.
"""

import argparse
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf.cells import chunks
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.equation_node import CellShape
from casmas_tf.cells.packing import CHUNK_STEPS, GPU_LADDER
from casmas_tf.cells.space import cell_space
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.wiring import CellWeights
from casmas_tf.files import write_text
from casmas_tf.search.controller import Controller

_CELL = CellSpec(("tanh", "relu", "sigmoid", "identity", "tanh", "relu"), (0, 1, 1, 2, 2))
_NODES, _CELLS_PER_UPDATE = len(_CELL.activations), 8
_LOOPS = ("counted at run time", "fixed count")


class CountedForm(chunks.Form):
    """The GPU's form, but with the CPU's count of steps, to show what that would cost."""

    def trips(self, needed: tf.Tensor, most: int) -> tf.Tensor:
        return needed


def program(function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Returns the StableHLO, and the values of the arguments that cannot be drawn at random."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    given = enumerate(one for one in tf.nest.flatten(arguments) if one is not None)
    return {
        "text": compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo"),
        "given": {at: one.numpy().tolist() for at, one in given if not one.dtype.is_floating},
    }


def chunk_programs(loop: str, units: int, rows: int, precision: str) -> list[Any]:
    tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    slots = chunks.Slots(tf.ones([CHUNK_STEPS, rows], tf.bool), tf.constant(CHUNK_STEPS))
    state, grid = tf.zeros([rows, units]), tf.zeros([CHUNK_STEPS, rows, units])
    ahead, back = (
        [tf.zeros(shape, dtype) for _ in range(_NODES)]
        for shape in ([units, 2 * units], [2 * units, units])
    )
    records, cell = [grid] * 3 * _NODES, to_architecture(_CELL)

    def wired(kernels: list[tf.Tensor], architecture: tf.Tensor) -> CellWeights:
        return CellWeights(kernels, architecture, CellShape(units))

    form = (CountedForm if loop == _LOOPS[0] else chunks.Form)(in_columns=False, for_gpu=True)
    forward, backward = (
        functools.partial(one.python_function, form=form, with_states=False)
        for one in (chunks.forward_chunk, chunks.backward_chunk)
    )
    return [
        program(
            lambda *given: forward(*given[:-2], wired(*given[-2:]), record=True),
            *(tf.concat([grid, grid], 2), slots, state, ahead, cell),
        ),
        program(
            lambda *given: backward(*given[:-2], wired(*given[-2:])),
            *(grid, slots, records, state, back, cell),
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
            *itertools.product(_LOOPS, (64, 256, 1024), [128], ["tf32"]),
            *itertools.product(_LOOPS[1:], [256], GPU_LADDER.rows, ["tf32"]),
            *itertools.product(_LOOPS[1:], (256, 1024), [128], ("float32", "bfloat16")),
        ]
    )
    write_text(output / "00.json", json.dumps({"key": "controller", "programs": controller()}))
    for number, form in enumerate(forms, 1):
        key = "{}, {} units, {} rows, {}".format(*form)
        content = {"key": key, "programs": chunk_programs(*form)}
        write_text(output / f"{number:02}.json", json.dumps(content))


if __name__ == "__main__":
    main()
