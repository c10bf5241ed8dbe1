"""Times the programs of `gpu_programs.py` with JAX's XLA, and compares their results with a CPU's.

    python benchmarks/gpu_timing.py --programs=runs/programs --records=runs/gpu.jsonl

It needs JAX with CUDA, and neither TensorFlow nor casmas. `--platform=cpu` tries it without a GPU.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_compile_options

_TYPES = {"f32": "float32", "bf16": "bfloat16", "i32": "int32", "i1": "bool"}
_CALLS, _TURNS = 10, 7


def arguments(program: dict[str, Any]) -> list[np.ndarray]:
    """Returns seeded values. Matrices are scaled as initial kernels are."""
    signature = re.search(r"func @main\((.*?)\) ->", program["text"])
    assert signature
    values = []
    for at, tensor in enumerate(re.findall(r"tensor<(\w+)>", signature[1])):
        *sizes, dtype = tensor.split("x")
        shape = [*map(int, sizes)]
        limit = min(shape) ** -0.5 if len(shape) == 2 else 1.0
        value = program["given"].get(str(at))
        if value is None:
            value = np.random.default_rng(at).uniform(-limit, limit, shape)
        values.append(np.asarray(value, jax.numpy.dtype(_TYPES[dtype])))
    return values


def loaded(program: dict[str, Any], device: Any) -> Callable[[], list[jax.Array]]:
    options = get_compile_options(1, 1)
    executable = device.client.compile_and_load(program["text"], [device], options)
    values = jax.device_put(arguments(program), device)
    return lambda: executable.execute(values)


def milliseconds(run: Callable[[], list[jax.Array]]) -> float:
    """The median time of a call, when the host does not wait between calls."""
    turns = []
    for _ in range(1 + _TURNS):
        began = time.perf_counter()
        jax.block_until_ready([run() for _ in range(_CALLS)])
        turns.append(1000 * (time.perf_counter() - began) / _CALLS)
    return round(statistics.median(turns[1:]), 3)


def flat(run: Callable[[], list[jax.Array]]) -> np.ndarray:
    return np.concatenate([np.ravel(one) for one in run()])


def measure(programs: list[dict[str, Any]], gpu: Any) -> dict[str, Any]:
    """The first program is compiled twice, since XLA chooses its kernels by timing them."""
    began = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        *runs, again = pool.map(lambda one: loaded(one, gpu), [*programs, programs[0]])
    return {
        "compile_seconds": round(time.perf_counter() - began, 1),
        "ms": [milliseconds(run) for run in runs],
        "repeats": bool(np.array_equal(flat(runs[0]), flat(runs[0]))),
        "repeats_when_compiled_again": bool(np.array_equal(flat(runs[0]), flat(again))),
        "results": flat(runs[0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--records", type=Path, required=True)
    parser.add_argument("--platform", default="gpu")
    given = parser.parse_args()
    gpu, cpu = jax.devices(given.platform)[0], jax.devices("cpu")[0]
    with given.records.open("w") as records:
        for path in sorted(given.programs.glob("*.json")):
            form = json.loads(path.read_text())
            line = {"key": form["key"], "device": gpu.device_kind, **measure(form["programs"], gpu)}
            found = line.pop("results")
            on_cpu = loaded(form["programs"][0], cpu)
            error = np.linalg.norm(found - flat(on_cpu)) / np.linalg.norm(found)
            line["error"] = float(f"{error:.1e}")
            if form["key"] == "controller":
                line["cpu_ms"] = milliseconds(on_cpu)
            for file in (records, None):
                print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
