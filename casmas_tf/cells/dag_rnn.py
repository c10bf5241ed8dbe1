"""The fast unroll as a Keras layer."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from casmas_tf.cells import products
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.dag_cell import OPTIONS, DagCell
from casmas_tf.cells.fast_unroll import fast_unroll
from casmas_tf.cells.packing import Layout, ladder_for, pack
from casmas_tf.cells.shared_spec import SearchedCell, SharedSpec
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.wiring import CellWeights


@keras.saving.register_keras_serializable(package="casmas")
class DagRNN(keras.layers.RNN):
    """Computes what `keras.layers.RNN(DagCell(units, cell))` does, and trains faster.

    With `training=True` it runs the fast unroll, which needs XLA. Otherwise it runs Keras's loop,
    so that an exported model has only standard operations.

    >>> layer = keras.layers.Bidirectional(DagRNN(8, "tanh,0:relu", return_sequences=True))
    >>> tuple(layer(tf.ones((2, 5, 3))).shape)
    (2, 5, 16)

    Args:
        units: The width of the state and of the output.
        cell: A `CellSpec`, its text, or the `SharedSpec` of a search.
        **kwargs: The arguments of `keras.layers.RNN`, such as `return_sequences`, `return_state`,
            `go_backwards` and `stateful`, and those of `DagCell`, such as `recurrent_dropout`.
    """

    def __init__(self, units: int, cell: CellSpec | str | SharedSpec, **kwargs: Any) -> None:
        own = {name: kwargs.pop(name) for name in OPTIONS if name in kwargs}
        own |= {name: kwargs[name] for name in ("dtype", "trainable") if name in kwargs}
        inner = (
            SearchedCell(units, cell, name="cell", **own)
            if isinstance(cell, SharedSpec)
            else DagCell(units, cell, name="cell", **own)
        )
        super().__init__(inner, **kwargs)
        self.units = units
        self.input_spec = keras.InputSpec(ndim=3)
        self.supports_jit = False  # The packed shapes depend on the mask.

    def inner_loop(
        self,
        sequences: tf.Tensor,
        initial_state: Sequence[tf.Tensor],
        mask: tf.Tensor | None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Returns the last output, every step's output in the order of reading, and the state."""
        if isinstance(self.cell, DagCell) and (not training or self.compute_dtype == "float64"):
            return super().inner_loop(sequences, initial_state, mask, training)
        mask, initial = tf.nest.flatten(mask)[0], tf.cast(tf.concat(initial_state, 1), tf.float32)
        real = tf.ones(tf.shape(sequences)[:2], tf.bool) if mask is None else tf.cast(mask, tf.bool)
        if training and self.cell.dropout:
            sequences *= self.cell.get_dropout_mask(sequences[:, 0])[:, None]
        if self.go_backwards:
            sequences, real = tf.reverse(sequences, [1]), tf.reverse(real, [1])
        counts = tf.cumsum(tf.cast(real, tf.int32), axis=1)
        lengths = counts[:, -1]
        if mask is None:
            tokens = tf.reshape(sequences, [-1, sequences.shape[2]])
            layout, _ = pack(lengths, rows=tf.size(lengths))
        else:
            tokens = tf.gather_nd(sequences, tf.where(real))
            layout, _ = pack(lengths, ladder_for(self.units))
        results = self._unroll(tokens, layout, initial, training)

        # A masked step repeats the output before it. Row 0 is for the steps that have none.
        results = tf.pad(results, [[1, 0], [0, 0]])
        rows = tf.where(counts > 0, tf.cumsum(lengths, exclusive=True)[:, None] + counts, 0)
        state = initial
        if self._needs_state:
            last = _rows(results, rows[:, -1])[:, -initial.shape[1] :]
            state = tf.where(lengths[:, None] > 0, last, initial)
        rows = tf.where(real, rows, 0) if self.zero_output_for_mask else rows
        outputs = _rows(results, rows if self.return_sequences else rows[:, -1:])[..., : self.units]
        return outputs[:, -1], outputs, tf.split(state, len(initial_state), axis=1)

    @property
    def _needs_state(self) -> bool:
        return bool(self.return_state or self.stateful)

    def _unroll(
        self, tokens: tf.Tensor, layout: Layout, initial: tf.Tensor, training: bool
    ) -> tf.Tensor:
        """Returns each token's output, followed by its state if that may differ and is needed."""
        cell, spec = self.cell, self.cell.spec
        is_shared = isinstance(spec, SharedSpec)
        architecture = spec.architecture if is_shared else to_architecture(spec)
        mask = cell.get_recurrent_dropout_mask(initial[:, : self.units]) if training else None
        kernels = [tf.cast(kernel, tf.float32) for kernel in cell.node_kernels(architecture)]
        is_output = not is_shared and spec.state == "output" and initial.shape[1] == self.units
        with products.in_precision(self.compute_dtype):
            return fast_unroll(
                tf.cast(cell.project(tokens), tf.float32),
                None,
                CellWeights(kernels, architecture, cell.shape),
                layout,
                training=bool(training),
                initial=initial,
                mask=None if mask is None else tf.cast(mask, tf.float32),
                with_states=self._needs_state and not is_output,
            )

    def get_config(self) -> dict[str, Any]:
        spec, own = self.cell.spec, self.cell.get_config()
        cell = {"shared": spec.key} if isinstance(spec, SharedSpec) else str(spec)
        options = {name: own[name] for name in ("units", *OPTIONS)}
        return {**super().get_config(), **options, "cell": cell}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        cell = config["cell"]
        cell = cell if isinstance(cell, str) else SharedSpec.with_key(cell["shared"])
        return cls(**{**config, "cell": cell})


def _rows(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Works like `tf.gather`, whose sparse gradient would be made dense with a warning."""
    return tf.gather_nd(values, rows[..., None])
