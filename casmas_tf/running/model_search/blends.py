"""Weighs an ensemble's members by their held-out outputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from casmas_tf.cells.choice import member_type
from casmas_tf.models.blending import Blend
from casmas_tf.models.validation import Validation


class HeldOutOutputs(NamedTuple):
    """A member's outputs for the validation sample, and if it is `crossed` for all learned rows."""

    cell: str
    outputs: np.ndarray
    crossed: np.ndarray | None = None


class Foundation(NamedTuple):
    """The blend of the members that are no recurrent networks. Networks must add to it.

    Attributes:
        log_loss: The log of its loss. With few rows, most of that is cross-validated.
    """

    weights: np.ndarray
    outputs: np.ndarray
    log_loss: float


def foundation_of(validation: Validation, members: Sequence[HeldOutOutputs]) -> Foundation:
    """Blends the linear path, heads on the frozen encoder and fine-tuned slices.

    With few rows, those that are cross-validated are weighed by that, and then count as one.
    """
    crossed = [at for at, member in enumerate(members) if member.crossed is not None]
    rest = [at for at in range(len(members)) if at not in crossed]
    if not crossed or not validation.crossed:
        blend = _evenly(validation, [member.outputs for member in members])
        if len(members) == 1:
            return Foundation(np.ones(1), members[0].outputs, _log(blend.loss))
        return Foundation(blend.weights, blend.outputs, _log(blend.loss))
    inner = _evenly(validation.crossed, [np.asarray(members[at].crossed) for at in crossed])
    outputs = np.tensordot(inner.weights, [members[at].outputs for at in crossed], 1)
    if not rest:
        return Foundation(inner.weights, outputs, _log(inner.loss))
    candidates = validation.candidates([outputs, *(members[at].outputs for at in rest)])
    blend, weights = candidates.blend(range(len(rest) + 1)), np.zeros(len(members))
    weights[crossed], weights[rest] = blend.weights[0] * inner.weights, blend.weights[1:]
    gain = _log(candidates.blend([0]).loss) - _log(blend.loss)
    return Foundation(weights, blend.outputs, _log(inner.loss) - gain)


def blend_of(validation: Validation, members: Sequence[HeldOutOutputs]) -> Blend:
    """Returns the blend of any members, with a weight for each in the given order."""
    networks = [at for at, member in enumerate(members) if member_type(member.cell).is_network]
    others = [at for at in range(len(members)) if at not in networks]
    base = foundation_of(validation, [members[at] for at in others]) if others else None
    first = base.outputs if base else members[0].outputs
    candidates = validation.candidates([first, *(members[at].outputs for at in networks)])
    blend = candidates.blend([*range(1, len(networks) + 1), *([0] if base else [])])
    weights = np.zeros(len(members))
    weights[networks] = blend.weights[: len(networks)]
    if base and not networks and validation.crossed:  # It is calibrated on more rows already.
        blend = blend._replace(weights=np.ones(1), outputs=base.outputs)
    if base:
        weights[others] = blend.weights[-1] * base.weights
    return blend._replace(weights=weights)


def _evenly(validation: Validation, outputs: Sequence[np.ndarray]) -> Blend:
    """No output is model 0, so the prior favours none."""
    return validation.candidates([outputs[0], *outputs]).blend(range(1, len(outputs) + 1))


def _log(loss: float) -> float:
    return math.log(loss + 1e-9)
