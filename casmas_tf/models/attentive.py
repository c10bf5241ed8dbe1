"""A network whose cell reads a sequence, and then writes another with attention."""

from collections.abc import Sequence
from typing import Self

import tensorflow as tf

from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.decoders import Decoder, SharedDecoder
from casmas_tf.cells.encoders import Encoder, SharedEncoder
from casmas_tf.cells.spec import CellSpec
from casmas_tf.models.member import Network
from casmas_tf.seeds import derive_seed
from casmas_tf.writing.writer import Writer


class AttentiveNetwork(Network):
    """What captioning and seq2seq share. A subclass turns its inputs into the encoder's."""

    writer: Writer

    def new_cells(self, encoder_inputs: int, decoder_inputs: int) -> tuple[Encoder, Decoder]:
        """Returns those on the shared weights, or else ones that belong to this member."""
        if self.shared:
            encoder = self.new_encoder(encoder_inputs)
            return encoder, self.shared.decoder("decoder", input_size=decoder_inputs)
        cell, units = ActiveCell(CellSpec.parse(self.spec["cell"])), int(self.choices["units"])
        seeds = [derive_seed(self.seed, name) for name in ("encoder", "decoder")]
        return (
            SharedEncoder(cell, input_size=encoder_inputs, units=units, seed=seeds[0]),
            SharedDecoder(cell, input_size=decoder_inputs, units=units, seed=seeds[1]),
        )

    @property
    def _of_cells(self) -> dict[str, tf.Variable]:
        cells = {"encoder": self.encoder.variables, "decoder": self.writer.decoder.variables}
        return {f"{cell}/{name}": one for cell, own in cells.items() for name, one in own.items()}

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        return ({} if self.shared else self._of_cells) | self.variables

    @classmethod
    def share_encoders(cls, networks: Sequence[Self]) -> None:
        """The decoder's cell is shared too."""
        super().share_encoders(networks)
        for network in networks:
            network.writer.decoder = networks[0].writer.decoder

    def extract(self) -> Self:
        plain = Network.extract(self)
        plain.writer = self.writer.extract()
        return plain

    @property
    def weights(self) -> list[tf.Variable]:
        return [*self._of_cells.values(), *self.variables.values()]
