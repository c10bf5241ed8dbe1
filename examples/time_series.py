"""Searches a cell that forecasts the next value of a noisy signal. It takes about a minute.

python examples/time_series.py
"""

from typing import Any

import keras
import numpy as np

import casmas_tf

WINDOW = 24


def windows(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns stretches of two overlaid waves, [count, WINDOW, 1], and the value after each."""
    random = np.random.default_rng(seed)
    times = random.uniform(0, 1000, (count, 1)) + np.arange(WINDOW + 1)
    signal = np.sin(times / 3) + np.sin(times * 0.9) / 2 + random.normal(0, 0.05, times.shape)
    return signal[:, :-1, None].astype("float32"), signal[:, -1].astype("float32")


def build(cell: Any) -> keras.Model:
    model = keras.Sequential(
        [keras.Input((None, 1)), casmas_tf.DagRNN(16, cell), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])
    return model


def main(**options: Any) -> float:
    """Returns the test error, as a share of the error of repeating the last value."""
    options = {"nodes": 3, "search_rounds": 5, "shortlist": 2, **options}
    found = casmas_tf.search_cell(
        build, train=windows(2000, 0), validation=windows(500, 1), metric="mae", **options
    )
    inputs, targets = windows(500, 2)
    error = found.model.evaluate(inputs, targets, return_dict=True, verbose=0)["mae"]
    naive = float(np.abs(inputs[:, -1, 0] - targets).mean())
    print(found.cell.tree())
    print(f"Mean absolute error: {error:.3f}. Repeating the last value: {naive:.3f}.")
    return error / naive


if __name__ == "__main__":
    main()
