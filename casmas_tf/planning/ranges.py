"""What `--tune` names, and between which values."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from casmas_tf.errors import UserError, suggestion
from casmas_tf.settings import SettingsError, TuneSettings
from casmas_tf.settings.search import METHOD_FLAGS


class Range(NamedTuple):
    low: float
    high: float
    logarithmic: bool = True


_COEFFICIENT = Range(1e-6, 0.1)
RANGES = {
    "learning_rate": Range(0.0005, 0.02),
    "units": Range(32, 128, logarithmic=False),
    "dropout": Range(0.0, 0.6, logarithmic=False),
    "unit_cost": Range(0.001, 0.02),
    "sparsity_weight": _COEFFICIENT,
    "change_sparsity_weight": _COEFFICIENT,
    "orthogonality_weight": _COEFFICIENT,
    "l2_weight": _COEFFICIENT,
}


def choose_ranges(given: TuneSettings, method: str) -> dict[str, Range]:
    """Returns the range of each flag to tune. `method` is empty unless the run is continual."""
    acting = ["learning_rate", *([] if given.from_run else ["units"]), "dropout"]
    acting += [name for name in METHOD_FLAGS.get(method, ()) if name in RANGES]
    if given.tune:
        return dict(_parse(entry, acting, given) for entry in given.tune)
    ranges = {name: RANGES[name] for name in acting if not given.was_given(name)}
    if not ranges:
        raise UserError(
            f"Nothing is left to tune, since {', '.join(acting)} all have a value. Leave some out, "
            "or name them in --tune."
        )
    return ranges


def range_text(name: str, bounds: Range) -> str:
    return f"{name}={bounds.low}:{bounds.high}"


def _parse(entry: str, acting: Sequence[str], settings: TuneSettings) -> tuple[str, Range]:
    name, bounded, bounds = (part.strip() for part in entry.partition("="))
    if name not in acting:
        raise UserError(
            f"--tune: this run can tune {', '.join(acting)}, but not {name!r}."
            f"{'' if name in RANGES else suggestion(name, acting)}"
        )
    usual = RANGES[name]
    if not bounded:
        return name, usual
    try:
        low, high = (
            getattr(dataclasses.replace(settings, **{name: float(end)}), name)  # type: ignore[arg-type]
            for end in bounds.split(":")
        )
    except SettingsError as error:
        raise UserError(f"--tune={entry}: {error}") from None
    except ValueError:
        low = high = 0
    if not low < high or (usual.logarithmic and not low):
        positive = (
            " Its scale is logarithmic, so both must be above 0." if usual.logarithmic else ""
        )
        raise UserError(
            f"--tune: expected a lower and a higher value, as in {range_text(name, usual)}, but "
            f"got {entry!r}.{positive}"
        )
    return name, Range(low, high, usual.logarithmic)
