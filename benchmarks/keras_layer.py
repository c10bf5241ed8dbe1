"""Times `model.fit` with `DagRNN` against `keras.layers.RNN(DagCell)`, and against Keras's LSTM.

    python benchmarks/keras_layer.py --units=256

The layers take turns, and ratios are taken turn by turn. It needs a quiet machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import keras
import numpy as np
from tables import print_table

from casmas_tf import DagCell, DagRNN
from casmas_tf.cells.equations import LSTM

_CELL = "tanh,0:relu,1:sigmoid,1:identity,2:tanh,2:relu"
_BATCH, _BATCHES, _STEPS, _WORDS, _TURNS = 64, 6, 50, 1000, 5


def fitter(layer: keras.Layer, tokens: np.ndarray) -> Callable[[], float]:
    """Each call of the result returns the milliseconds that a batch takes."""
    width = getattr(layer, "forward_layer", layer).cell.units
    vectors = keras.layers.Embedding(_WORDS, width, mask_zero=not tokens.all())
    model = keras.Sequential([keras.Input((_STEPS,), dtype="int32"), vectors, layer])
    model.add(keras.layers.Dense(1))
    model.compile("adam", "mse")

    def fit() -> float:
        ends = list[float]()
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        targets = tokens[:, 0] / _WORDS
        model.fit(tokens, targets, batch_size=_BATCH, shuffle=False, callbacks=[clock], verbose=0)
        return 1000 * float(np.median(np.diff(ends)))

    fit()
    return fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=256)
    units, random = parser.parse_args().units, np.random.default_rng(0)
    whole = random.integers(1, _WORDS, (_BATCH * _BATCHES, _STEPS))
    lengths = np.ceil(random.lognormal(2.9, 0.5, (len(whole), 1)))  # As sentences have them.
    masked, rows = whole * (np.arange(_STEPS) < lengths), []
    for tokens, both in ((masked, True), (masked, False), (whole, True), (whole, False)):
        layers = (
            DagRNN(units, _CELL),
            keras.layers.RNN(DagCell(units, _CELL)),
            DagRNN(units, LSTM),
            keras.layers.LSTM(units),
        )
        fits = [fitter(keras.layers.Bidirectional(one) if both else one, tokens) for one in layers]
        turns = [[fit() for fit in fits] for _ in range(_TURNS)]
        ratios = [sorted(turn[slow] / turn[slow - 1] for turn in turns) for slow in (1, 3)]
        rows.append(
            [
                f"{np.count_nonzero(tokens, axis=1).mean():.0f} of {_STEPS}",
                "both" if both else "one",
                *(f"{statistics.median(column):.0f} ms" for column in zip(*turns, strict=True)),
                *(f"{statistics.median(r):.1f} ({r[0]:.1f} to {r[-1]:.1f})" for r in ratios),
            ]
        )
    heads = ["Unmasked steps", "Directions", "`DagRNN`", "`RNN(DagCell)`", "Our LSTM", "Keras's"]
    heads += ["Speed-up", "Speed-up of the LSTM"]
    print_table(heads, rows)


if __name__ == "__main__":
    main()
