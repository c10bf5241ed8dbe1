"""What a model of sources and targets takes from its training data."""

from typing import NotRequired

from casmas_tf.data.dataset import Description


class PairDescription(Description):
    """A model's symbols, and how it reads and writes them.

    Attributes:
        sides, units_read: The columns of the sources and of the targets, and their units.
        symbols: The characters, symbols or subwords. The model writes only the first `written`.
        spells_hangul: Whether it reads a Korean syllable as its letters.
        growth: An answer has at most so many units for each of its source's, and eight more.
        adjacent: A training batch is made of runs of so many rows of about equal length.
        calibration: See `confidence`.
    """

    metric: str
    sides: list[str]
    units_read: list[str]
    symbols: NotRequired[list[str]]
    written: int
    spells_hangul: bool
    growth: float
    mean_lengths: list[float]
    adjacent: int
    calibration: NotRequired[list[float]]
