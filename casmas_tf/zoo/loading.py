"""Zoo entries as Keras layers to train on, and as SavedModels."""

import os
from pathlib import Path
from typing import Any, TypedDict

import keras
import numpy as np
import tensorflow as tf

from casmas_tf.cells.choice import is_network
from casmas_tf.cells.dag_cell import DagCell
from casmas_tf.cells.encoders import DIRECTIONS
from casmas_tf.cells.reference.building import reference_cell
from casmas_tf.errors import UserError
from casmas_tf.export import saved_models
from casmas_tf.export.cards import CELL, import_required, members_of
from casmas_tf.export.versions import versions_in
from casmas_tf.files import read_record, without_wildcards
from casmas_tf.kinds.abilities import ExportsCell
from casmas_tf.kinds.registry import require
from casmas_tf.zoo.entries import FRONT_END, Entry, Zoo
from casmas_tf.zoo.records import CARD, SPEC_ONLY

Place = str | os.PathLike[str]


class _FrontEnd(TypedDict):
    """`weight` is the index of the front end's kernel among the export's weights."""

    weight: int


def load_model(name: Place, *, zoo: Place = "") -> Any:
    """Loads a zoo entry's SavedModel, as `tf.saved_model.load` does.

    Args:
        name: NAME, NAME/VERSION, or the path of either.
        zoo: A zoo of your own, to look in first.

    Raises:
        UserError: There is no such entry, it has no weights, or it is damaged.
    """
    entry = _trained(name, zoo)
    import_required(entry.card)
    return saved_models.load(entry.path)


def load_cell(
    name: Place, *, direction: str = "forward", units: int | None = None, zoo: Place = ""
) -> keras.layers.Layer:
    """Returns a trainable Keras cell with the entry's weights, for `keras.layers.RNN`.

    `keras.layers.Bidirectional` would give it new weights: use `load_encoder` for both directions.

    >>> cell = load_cell("darts-v2", units=32)
    >>> cell.spec.nodes, cell.built
    (9, False)

    Args:
        name: NAME, NAME/VERSION, or the path of either.
        direction: "forward", or "backward" for the cell that reads from the end.
        units: The width of an entry that is only a spec, and so has no weights.
        zoo: A zoo of your own, to look in first.

    Raises:
        UserError: There is no such entry, or `units` does not suit it.
    """
    entry = _for_layers(name, zoo)
    if direction not in DIRECTIONS:
        raise UserError(f"direction must be {' or '.join(DIRECTIONS)}, but is {direction!r}.")
    if entry.card["kind"] == SPEC_ONLY:
        if units is None:
            raise UserError(f"{entry.name} is a spec without weights. Give a width: units=128.")
        return _new_cell(entry, units)
    require(entry.card["scores"]["kind"], ExportsCell, "load_cell")
    members = members_of(entry.card) if entry.card["kind"] != CELL else []
    if members and not (is_network(members[0]) and members[0]["weight"]):
        raise UserError(
            f"The export of {entry} does not hold the weights of a cell. Use load_model."
        )
    if units not in (None, entry.card["units"]):
        raise UserError(f"The weights of {entry} have {entry.card['units']} units, not {units}.")
    cell = _new_cell(entry, entry.card["units"])
    cell.build((None, entry.card["input_size"]))
    first = DIRECTIONS.index(direction) * len(cell.weights)
    cell.set_weights(_weights(entry, range(first, first + len(cell.weights))))
    return cell


def load_encoder(name: Place, *, zoo: Place = "", **options: Any) -> keras.layers.Bidirectional:
    """Returns a trainable bidirectional layer with the weights of both of the entry's cells.

    By default the layer maps [batch, steps, input size] to [batch, steps, 2 * units].

    Args:
        name: NAME, NAME/VERSION, or the path of either.
        zoo: A zoo of your own, to look in first.
        options: Arguments for `keras.layers.RNN`.

    Raises:
        UserError: There is no such entry, or it has no weights.
    """
    entry = _trained(_for_layers(name, zoo).path, zoo)
    cells = [load_cell(entry.path, direction=direction) for direction in DIRECTIONS]
    options = {"return_sequences": True, **options}
    layer = keras.layers.Bidirectional(
        keras.layers.RNN(_new_cell(entry, entry.card["units"]), **options)
    )
    layer.build((None, None, entry.card["input_size"]))
    layer.set_weights([values for cell in cells for values in cell.get_weights()])
    return layer


def load_front_end(name: Place, *, zoo: Place = "") -> keras.Sequential:
    """Returns the trainable layers that turn raw input into the cell's input, with a mask.

    The layers take strings [batch], or zero-padded frame features [batch, steps, width].

    Args:
        name: NAME, NAME/VERSION, or the path of either.
        zoo: A zoo of your own, to look in first.

    Raises:
        UserError: There is no such entry, it has no weights, or it reads a pretrained encoder.
    """
    entry = _trained(_for_layers(name, zoo).path, zoo)
    if not (entry.path / FRONT_END).exists():
        source = "a model search's front end" if members_of(entry.card) else "a pretrained encoder"
        raise UserError(
            f"{entry} reads {source}, which is not a Keras layer. The entry of its "
            "cell makes the inputs in the SavedModel's `embed` signature."
        )
    place = read_record(entry.path / FRONT_END, _FrontEnd)["weight"]
    (kernel,) = _weights(entry, range(place, place + 1))
    kind = require(entry.card["scores"]["kind"], ExportsCell, "load_front_end")
    return kind.front_end_layers(entry.path / FRONT_END, kernel)


def _for_layers(name: Place, zoo: Place) -> Entry:
    """Without a version, a name means its newest single model if it has one, and not an ensemble.

    Only a single model's front end and cell fit together as Keras layers.
    """
    entry = Zoo(zoo).get(name)
    if not members_of(entry.card) or Path(name).name == entry.path.name:
        return entry
    versions = map(Entry, reversed(versions_in(entry.path.parent, CARD)))
    return Zoo(zoo).whole(next((one for one in versions if not members_of(one.card)), entry).path)


def _trained(name: Place, zoo: Place) -> Entry:
    entry = Zoo(zoo).get(name)
    entry.require_weights()
    return entry


def _new_cell(entry: Entry, units: int) -> keras.layers.Layer:
    cell = entry.cell
    if isinstance(cell, str):
        return reference_cell(cell, entry.card.get("input_size", units), units, 0, "zoo")
    return DagCell(units, cell)


def _weights(entry: Entry, places: range) -> list[np.ndarray]:
    """An export's `weights` begin with the forward cell's, and go on with the backward one's."""
    try:
        with without_wildcards(entry.path) as readable:
            stored = tf.train.load_checkpoint(str(readable / "variables" / "variables"))
            return [stored.get_tensor(f"weights/{i}/.ATTRIBUTES/VARIABLE_VALUE") for i in places]
    except (ValueError, IndexError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(f"The weights in {entry.path} are damaged: {error}") from None
