"""Makes several tasks' models use one variable for the weights that they have in common."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from casmas_tf.kinds.text.ensemble.model import Ensemble
from casmas_tf.kinds.text.ensemble.network import Network
from casmas_tf.kinds.text.linear.blocks import ReadingPath, tables_of

_Part = TypeVar("_Part")


def share_equal(models: Sequence[Ensemble]) -> None:
    """Shares all parts with equal values, for an export. Call this before a model is first used."""
    pool = _Pool(lambda variable: hashlib.sha256(variable.numpy().tobytes()).digest())
    paths = list[ReadingPath]()
    for model in models:
        model.lexicon.table = pool.first("table", model.lexicon.table, [model.lexicon.table])
        for part in model.parts:
            if isinstance(part, Network):
                _share_network(part, list(part.variables), pool)
                continue
            if isinstance(part, ReadingPath):
                part.blocks = [pool.first("block", block, block) for block in part.blocks]
                paths.append(part)
            root = part.root if isinstance(part, ReadingPath) else part
            root.variables = {n: pool.first(n, one, [one]) for n, one in root.variables.items()}
    tables = tables_of({id(block): block for path in paths for block in path.blocks}.values())
    for path in paths:
        path.tables = tables


def share_encoders(networks: Sequence[Network]) -> None:
    """Shares the vectors and the cell of the first network, for training. Each keeps its head."""
    pool = _Pool(lambda variable: None)
    for network in networks:
        _share_network(network, network.input_names, pool)


class _Pool:
    """Remembers the first part with each name, shapes and `content`."""

    def __init__(self, content: Callable[[tf.Variable], Hashable]) -> None:
        self._content, self._parts = content, dict[Hashable, Any]()

    def first(self, name: str, part: _Part, variables: Sequence[tf.Variable]) -> _Part:
        key = (name, *((tuple(one.shape), self._content(one)) for one in variables))
        return self._parts.setdefault(key, part)


def _share_network(network: Network, names: Sequence[str], pool: _Pool) -> None:
    for name in names:
        network.variables[name] = pool.first(
            name, network.variables[name], [network.variables[name]]
        )
    cell = list(network.encoder.variables.values())
    network.encoder = pool.first("encoder", network.encoder, cell)
    network.variables |= network.encoder.variables
