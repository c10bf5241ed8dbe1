"""Estimates of what a member costs, in seconds on one core and in weights. They need no TensorFlow.

The seconds are fitted to the trainings that `benchmarks/portfolio.py` records. A search scales them
to the speed of its own machine, so mainly their ratios matter.
"""

from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.spaces.model_spec import Member

FEWEST_FEATURES = 16
_LINEAR_WEIGHTS = 2_000_000
_DENSE_FEATURES = 14  # The overlap figures and the bias.


def linear_weights(outputs: int, features: int) -> int:
    """Returns the most weights that a linear path with so many hashed features has."""
    return features * (outputs + 1) + _DENSE_FEATURES * outputs


def linear_features(outputs: int, max_weights: int = _LINEAR_WEIGHTS) -> int:
    """The inverse of `linear_weights`."""
    return (min(max_weights, _LINEAR_WEIGHTS) - _DENSE_FEATURES * outputs) // (outputs + 1)


def linear_seconds(description: TextDescription) -> float:
    """Returns the time that fitting the linear path takes for each training example."""
    items = 2 if description["texts"] > 1 else 12
    return _tokens(description) * items * (1.5e-6 + 1.2e-7 * len(description["classes"]))


def network_seconds(description: TextDescription, member: Member) -> float:
    """Returns the time that a training step takes for each of its examples."""
    choices, nodes = member["choices"], CellSpec.parse(member["cell"]).nodes
    width = int(choices["units"]) / 48
    micros = 3 + width * (3 + 2 * nodes) * (1 + width) / 2
    if description["texts"] > 1 and choices.get("alignment"):
        micros += width * (4 + description["mean_tokens"] / 6)
    micros *= 1.7 if choices["adversarial"] else 1
    micros += 5 * width if "ngrams" in str(choices.get("tokens")) else 0
    return 1e-6 * (60 + _tokens(description) * micros)


def _tokens(description: TextDescription) -> float:
    texts = description["texts"]
    return description["mean_tokens"] * (1 if texts == 1 else 2 * (texts - 1))
