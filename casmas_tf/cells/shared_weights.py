"""The weights that the tasks of a run have in common."""

import tensorflow as tf

from casmas_tf.cells.axes import Axes
from casmas_tf.cells.decoders import Decoder, SharedDecoder
from casmas_tf.cells.encoders import Encoder, SharedEncoder
from casmas_tf.cells.reference.building import reference_decoder, reference_encoder
from casmas_tf.cells.shared_cell import AXES
from casmas_tf.seeds import derive_seed


class SharedWeights:
    """Named encoders and decoders, built on first use. Tasks that use the same name share weights.

    Args:
        cell: The number of nodes of the searched cells, or the name of a reference cell.
    """

    def __init__(self, cell: int | str, *, units: int, seed: int) -> None:
        self.cell, self.units, self._seed = cell, units, seed
        self._encoders: dict[str, Encoder] = {}
        self._decoders: dict[str, Decoder] = {}

    def encoder(self, name: str, *, input_size: int) -> Encoder:
        if name not in self._encoders:
            sizes = {"input_size": input_size, "units": self.units}
            seed = derive_seed(self._seed, name)
            self._encoders[name] = (
                reference_encoder(self.cell, **sizes, seed=seed)
                if isinstance(self.cell, str)
                else SharedEncoder(nodes=self.cell, **sizes, seed=seed)
            )
        return self._encoders[name]

    def decoder(self, name: str, *, input_size: int) -> Decoder:
        if name not in self._decoders:
            sizes = {"input_size": input_size, "units": self.units}
            seed = derive_seed(self._seed, name)
            self._decoders[name] = (
                reference_decoder(self.cell, **sizes, seed=seed, place=name)
                if isinstance(self.cell, str)
                else SharedDecoder(nodes=self.cell, **sizes, seed=seed)
            )
        return self._decoders[name]

    @property
    def variables(self) -> dict[str, tf.Variable]:
        parts: dict[str, Encoder | Decoder] = {**self._encoders, **self._decoders}
        return {
            f"shared/{name}/{path}": variable
            for name, part in parts.items()
            for path, variable in part.variables.items()
        }

    @property
    def axes(self) -> dict[str, Axes]:
        """The axes of each variable. They are known only for searched cells."""
        return {name: AXES[name.rpartition("/")[2]] for name in self.variables}
