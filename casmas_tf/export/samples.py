"""Made-up inputs for any signature of an export, for warm-up requests, zoo cards and timing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

StringSamples = Mapping[str, Callable[[int], bytes]]
"""For a string input that needs special values, a function from a position to its value."""

_TEXTS = (
    "A baker is slicing a loaf beside the window.",
    "Two children are racing their boats on a pond.",
    "Somebody is cutting bread.",
    "Nobody is near the water.",
    "The old dog sleeps.",
)
_MOST_STEPS, _WORDS_A_TEXT = 3, 10


def sample_text(position: int) -> bytes:
    return _TEXTS[position % len(_TEXTS)].encode()


def sample_picture(position: int) -> bytes:
    import tensorflow as tf

    colour = np.array([70, 110, 190]) * (position + 1) % 256
    return tf.io.encode_jpeg(np.full([24, 32, 3], colour, np.uint8)).numpy()


def texts_of_words(words: Sequence[str], count: int) -> list[str]:
    """Draws texts from a vocabulary by Zipf's law. Its most frequent word comes first."""
    words = words or " ".join(_TEXTS).split()
    shares = 1 / np.arange(1, len(words) + 1)
    drawn = np.random.default_rng(0).choice(
        len(words), [count, _WORDS_A_TEXT], p=shares / shares.sum()
    )
    return [" ".join(words[place] for place in row) for row in drawn]


def input_specs(signature: Any) -> dict[str, Any]:
    """Returns the `tf.TensorSpec` of each input of a loaded signature."""
    positional, named = signature.structured_input_signature
    return {spec.name: spec for spec in (*positional, *(named[name] for name in sorted(named)))}


def sample_inputs(
    specs: Mapping[str, Any], strings: StringSamples, rows: int = 2, steps: int | None = None
) -> dict[str, np.ndarray]:
    """Returns a batch whose rows differ in content and in length.

    Args:
        specs: The `tf.TensorSpec` of each input.
        strings: Values for particular string inputs. The other string inputs get sentences.
        steps: The size of every axis that is neither the batch axis nor fixed.
    """
    steps = steps or _MOST_STEPS
    inputs = {}
    for name, spec in specs.items():
        shape = [rows, *(size or steps for size in spec.shape[1:])]
        positions = np.arange(np.prod(shape))
        if name == "lengths":
            values = (steps - positions % _MOST_STEPS).astype(np.int32)
        elif spec.dtype.name == "string":
            values = np.array(list(map(strings.get(name, sample_text), positions)), object)
        else:
            values = (np.sin(positions * 1.7) / 2).round(2).astype(np.float32)
        inputs[name] = values.reshape(shape)
    return inputs
