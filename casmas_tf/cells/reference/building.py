"""Builds the layers of a reference cell from its name."""

from typing import Any

import keras

from casmas_tf.cells.choice import require_recurrent
from casmas_tf.cells.decoders import PlainDecoder
from casmas_tf.cells.encoders import DIRECTIONS, Encoder
from casmas_tf.cells.reference import cells, parallel, recurrent
from casmas_tf.seeds import derive_seed

_OF_KERAS = {
    "rnn": keras.layers.SimpleRNNCell,
    "lstm": keras.layers.LSTMCell,
    "awd_lstm": keras.layers.LSTMCell,
    "gru": keras.layers.GRUCell,
}
_OURS = {
    "coupled_lstm": cells.CoupledLstmCell,
    "relational_memory": cells.RelationalMemoryCell,
    "ntm": cells.TuringCell,
}
_UNROLLED = {"awd_lstm": recurrent.WeightDroppedEncoder, "qrnn": recurrent.QuasiRecurrentEncoder}
_PARALLEL: dict[str, Any] = {
    "conv": parallel.ConvolutionalEncoder,
    "transformer": parallel.TransformerEncoder,
}


def reference_encoder(name: str, *, input_size: int, units: int, seed: int) -> Encoder:
    if name in _PARALLEL:
        return _PARALLEL[name](input_size=input_size, units=units, seed=seed)
    both = [reference_cell(name, input_size, units, seed, way) for way in DIRECTIONS]
    return _UNROLLED.get(name, recurrent.ReferenceEncoder)(both, input_size)


def reference_decoder(
    name: str, *, input_size: int, units: int, seed: int, place: str
) -> PlainDecoder:
    kind = recurrent.WeightDroppedDecoder if name == "awd_lstm" else PlainDecoder
    decoder = kind(reference_cell(name, input_size, units, seed, place), input_size)
    decoder.drops_state = name in ("rnn", "lstm", "coupled_lstm")  # `awd_lstm` drops weights.
    return decoder


def reference_cell(
    name: str, input_size: int, units: int, seed: int, place: str
) -> keras.layers.Layer:
    """Builds a named recurrent cell. Keras's cells get their usual initializers."""
    require_recurrent(name, "run step by step")
    if name == "qrnn":
        return cells.QuasiRecurrentCell(units, input_size, seed=derive_seed(seed, place))
    if name in _OURS:
        return _OURS[name](units, seed=derive_seed(seed, place))
    return _OF_KERAS[name](
        units,
        kernel_initializer=keras.initializers.GlorotUniform(derive_seed(seed, place)),
        recurrent_initializer=keras.initializers.Orthogonal(
            seed=derive_seed(seed, place, "recurrent")
        ),
    )
