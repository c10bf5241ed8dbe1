"""What the linear path costs, in seconds on one core and in weights. This needs no TensorFlow.

The seconds are fitted to the trainings that `benchmarks/trainings.py` records. A search scales them
to the speed of its own machine, so mainly their ratios to a network's matter.
"""

from casmas_tf.kinds.text.description import TextDescription, texts_read

FEWEST_FEATURES = 16
_LINEAR_WEIGHTS = 2_000_000
_MOST_EXACT_SECONDS = 45.0
_DENSE_FEATURES = 14  # The overlap figures and the bias.


def linear_weights(outputs: int, features: int) -> int:
    """Returns the most weights that a linear path with so many hashed features has."""
    return features * (outputs + 1) + _DENSE_FEATURES * outputs


def linear_features(outputs: int, max_weights: int = _LINEAR_WEIGHTS) -> int:
    """The inverse of `linear_weights`."""
    return (min(max_weights, _LINEAR_WEIGHTS) - _DENSE_FEATURES * outputs) // (outputs + 1)


def linear_seconds(description: TextDescription, *, in_passes: bool) -> float:
    """Returns the time that fitting the linear path takes for each training example."""
    items, classes = 0.3 if description["texts"] > 1 else 1.0, len(description["classes"])
    micros = 10 + 0.25 * classes if in_passes else 26 + 3.6 * classes
    return 1e-6 * description.get("mean_words", 20.0) * texts_read(description) * items * micros


def needs_passes(description: TextDescription, examples: int) -> bool:
    """Returns whether so many training examples are too many for the exact solver."""
    return examples * linear_seconds(description, in_passes=False) > _MOST_EXACT_SECONDS
