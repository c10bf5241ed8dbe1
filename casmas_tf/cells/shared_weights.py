"""The weights that the tasks of a run have in common."""

import tensorflow as tf

from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.axes import Axes
from casmas_tf.cells.causal import CausalLayer
from casmas_tf.cells.choice import ATTENTION_CELLS, TRANSFORMER_XL, Cell, tuned_export
from casmas_tf.cells.decoders import Decoder, SharedDecoder
from casmas_tf.cells.encoders import Encoder, SharedEncoder
from casmas_tf.cells.fine_tuning import TunedEncoder
from casmas_tf.cells.reference.attention import CausalAttention
from casmas_tf.cells.reference.building import reference_decoder, reference_encoder
from casmas_tf.cells.shared_cell import AXES
from casmas_tf.seeds import derive_seed

_SLOWER_A_LAYER = 2.6  # The factor between the learning rates of two layers in ULMFiT.


class SharedWeights:
    """Named encoders and decoders, built on first use. Tasks that use the same name share weights.

    Args:
        cell: A cell, or for a search the number of nodes of the cells that it tries.

    Attributes:
        active: The cell that runs, unless it is a reference cell or a pretrained model.
    """

    def __init__(self, cell: Cell | int, *, units: int, seed: int) -> None:
        self.cell, self.units, self._seed = cell, units, seed
        self.active = None if isinstance(cell, str) else ActiveCell(cell)
        self._encoders: dict[str, Encoder] = {}
        self._decoders: dict[str, Decoder] = {}
        self._attention: dict[str, CausalLayer] = {}

    def encoder(self, name: str, *, input_size: int) -> Encoder:
        """Returns the named encoder. A pretrained language model ignores `input_size`."""
        if name not in self._encoders:
            sizes = {"input_size": input_size, "units": self.units}
            seed = derive_seed(self._seed, name)
            if export := tuned_export(self.cell):
                self._encoders[name] = TunedEncoder(export)
            elif self.active:
                self._encoders[name] = SharedEncoder(self.active, **sizes, seed=seed)
            else:
                self._encoders[name] = reference_encoder(str(self.cell), **sizes, seed=seed)
        return self._encoders[name]

    def decoder(self, name: str, *, input_size: int) -> Decoder:
        if name not in self._decoders:
            sizes = {"input_size": input_size, "units": self.units}
            seed = derive_seed(self._seed, name)
            self._decoders[name] = (
                SharedDecoder(self.active, **sizes, seed=seed)
                if self.active
                else reference_decoder(str(self.cell), **sizes, seed=seed, place=name)
            )
        return self._decoders[name]

    def causal_layer(self, name: str, *, input_size: int, span: int) -> CausalLayer:
        """Returns a decoder, or for a transformer a layer that attends over `span` tokens."""
        if self.cell not in ATTENTION_CELLS:
            return self.decoder(name, input_size=input_size)
        if name not in self._attention:
            self._attention[name] = CausalAttention(
                input_size=input_size,
                units=self.units,
                span=span,
                relative=self.cell == TRANSFORMER_XL,
                seed=derive_seed(self._seed, name),
            )
        return self._attention[name]

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {
            f"shared/{name}/{path}": variable
            for name, part in self._parts.items()
            for path, variable in part.variables.items()
        }

    @property
    def rate_scales(self) -> dict[str, float]:
        depths = self.depths
        return {
            name: self._parts[name.split("/")[1]].rate_scale
            / _SLOWER_A_LAYER ** depths.get(name, 0)
            for name in self.variables
        }

    @property
    def depths(self) -> dict[str, int]:
        """For each pretrained variable, how many layers it lies below the model's head."""
        return {
            f"shared/{name}/{path}": depth
            for name, encoder in self._encoders.items()
            for path, depth in encoder.depths.items()
        }

    @property
    def _parts(self) -> dict[str, Encoder | CausalLayer]:
        return {**self._encoders, **self._decoders, **self._attention}

    @property
    def axes(self) -> dict[str, Axes]:
        """The axes of each variable. They are known only for searched cells."""
        return {name: AXES[name.rpartition("/")[2]] for name in self.variables}
