"""Tasks of the toy kind. They have no text to prepare, which makes their runs cheap."""

import numpy as np


def write_series(path, target):
    inputs = np.random.default_rng(0).uniform(-1, 1, [400, 4])
    np.savetxt(path, np.column_stack([inputs, target(inputs)]))
    return path
