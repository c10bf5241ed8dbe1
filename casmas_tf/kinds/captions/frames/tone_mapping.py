"""Converts HDR video, as recent phones record it, to the colours that image models are trained on.

The curves are those of ITU-R BT.2100. As BT.2408 recommends, 203 nits become white.
"""

import numpy as np

_PQ, _HLG = 16, 18  # FFmpeg's numbers for the two transfer curves.
HDR_CURVES = (_PQ, _HLG)
_WHITE_NITS = 203
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def to_standard_range(signal: np.ndarray, curve: int) -> np.ndarray:
    """Maps BT.2020 RGB from 0 to 1, [height, width, 3], to 8-bit BT.709 RGB."""
    nits = _pq_nits(signal) if curve == _PQ else _hlg_nits(signal)
    light = np.maximum(nits @ _BT2020_TO_BT709.T / _WHITE_NITS, 0)
    # A highlight is dimmed as a whole, because clipping each channel would change its hue.
    light /= np.maximum(light.max(axis=-1, keepdims=True), 1)
    return np.round(255 * light ** (1 / 2.4)).astype(np.uint8)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** 6.277395


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """The light of the reference display, whose peak is 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2
