"""What `--baselines` names."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

from casmas_tf.cells.choice import Cell, require_from_scratch, resolve_cell
from casmas_tf.data.dataset import Dataset
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import kind_named
from casmas_tf.settings import FinalSettings
from casmas_tf.zoo.entries import Zoo

SomeSettings = TypeVar("SomeSettings", bound=FinalSettings)


def with_resolved_baselines(settings: SomeSettings) -> SomeSettings:
    """Replaces zoo names and files with the cells that they hold, which cannot change later."""
    try:
        cells = [Zoo(settings.zoo).cell(text) for text in settings.baselines]
    except UserError as error:
        raise UserError(
            f"--baselines: {error} In this list a spec needs quotes of its own, as in "
            "--baselines='lstm,\"tanh,0:relu\"'. --baselines= trains none."
        ) from None
    names = (str(require_from_scratch(cell)) for cell in cells)
    return dataclasses.replace(settings, baselines=list(dict.fromkeys(names)))


def require_supported(datasets: Iterable[Dataset], cells: Iterable[str]) -> None:
    """Raises a `UserError` if one of the cells cannot learn one of the tasks."""
    for data, cell in itertools.product(datasets, map(resolve_cell, cells)):
        kind_named(data.kind).check_cell_supported(cell)


def labelled(baselines: Sequence[str]) -> dict[str, Cell]:
    """Returns each baseline under the label that results use for it.

    >>> list(labelled(["lstm", "tanh,0:relu"]))
    ['lstm', 'baseline-2']
    """
    return {
        cell if isinstance(cell, str) else f"baseline-{number}": cell
        for number, cell in enumerate(map(resolve_cell, baselines), start=1)
    }
