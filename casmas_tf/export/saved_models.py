"""Writes and loads SavedModels that need nothing but TensorFlow."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.export.cards import write_card
from casmas_tf.export.reusable import make_reusable
from casmas_tf.export.samples import StringSamples
from casmas_tf.export.servability import remove_xla_marks, unservable_parts
from casmas_tf.export.warmup import write_warmup
from casmas_tf.files import cannot_write, replacing, without_wildcards

DEFAULT = "serving_default"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Servable:
    """Signatures, and everything that they read.

    Attributes:
        resources: Tables and other variables, by the attribute names they get when loaded.
    """

    signatures: Mapping[str, Any]
    weights: Sequence[tf.Variable]
    resources: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def weight_count(self) -> int:
        return float_count(self.weights)

    def joined(self, other: "Servable") -> "Servable":
        return Servable(
            {**self.signatures, **other.signatures},
            [*self.weights, *other.weights],
            {**self.resources, **other.resources},
        )


def float_count(tracked: Iterable[Any]) -> int:
    """Counts the floating-point weights of the variables among these objects."""
    variables = (one for one in tracked if isinstance(one, tf.Variable))
    return sum(one.shape.num_elements() for one in variables if one.dtype.is_floating)


def signature(**inputs: tf.TensorSpec) -> Callable[[Callable[..., Any]], Any]:
    """Decorates a function as a signature with these named inputs."""
    specs = [tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()]
    return lambda function: tf.function(function, input_signature=specs, autograph=False)


def checked_lengths(rows: tf.Tensor, lengths: tf.Tensor, *, least: int | None = None) -> tf.Tensor:
    """The `lengths` of the padded `rows`, or an error to the caller if they cannot be."""
    shape, check = tf.shape(rows), tf.debugging
    checks = [
        check.assert_equal(tf.size(lengths), shape[0], "lengths needs an entry for each row"),
        check.assert_less_equal(lengths, shape[1], "a length exceeds the steps of the input"),
    ]
    if least is not None:
        checks.append(check.assert_greater_equal(lengths, least, f"a length is below {least}"))
    with tf.control_dependencies(checks):
        return tf.maximum(lengths, 0)


def save(servable: Servable, path: Path, card: Mapping[str, Any], strings: StringSamples) -> None:
    """The model itself can be called as its default signature, and `model.NAME` as any other."""
    root = tf.train.Checkpoint()  # A `tf.Module` would not let its `variables` be set.
    root.weights = list(servable.weights)
    for name, resource in servable.resources.items():
        setattr(root, name, resource)
    for name, function in servable.signatures.items():
        if name != DEFAULT:
            setattr(root, name, tf.train.Checkpoint())
        make_reusable(root if name == DEFAULT else getattr(root, name), function, servable.weights)
    # Given a `tf.function`, saving would trace the whole model a second time.
    traced = {name: one.get_concrete_function() for name, one in servable.signatures.items()}
    with replacing(path) as scratch:
        try:
            tf.saved_model.save(root, str(scratch), signatures=traced)
            inputs = {
                key: {spec.name: spec for spec in function.input_signature}
                for key, function in servable.signatures.items()
            }
            write_warmup(scratch, inputs, strings)
        except tf.errors.OpError as error:
            raise cannot_write(path, error.message) from None
        remove_xla_marks(scratch)
        if parts := unservable_parts(scratch):
            _log.warning("TF Serving cannot run %s, because it has %s.", path, ", ".join(parts))
        write_card(scratch, card)


def is_whole(path: Path) -> bool:
    """Reads the graph, and every variable against its checksum. That is far quicker than `load`."""
    try:
        unservable_parts(path)
        reader = tf.train.load_checkpoint(str(path / "variables" / "variables"))
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)
    except (UserError, ValueError, IndexError, RuntimeError, tf.errors.OpError):
        return False
    return True


def load(path: Path) -> Any:
    try:
        with without_wildcards(path) as readable:
            return tf.saved_model.load(str(readable))
    except (OSError, ValueError, IndexError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(f"The model in {path} is damaged: {error}") from None
