"""An exported model on disk, together with its card."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from casmas_tf.data.learned import RowHashes
from casmas_tf.errors import UserError
from casmas_tf.export.cards import CELL, TASKS, Card, import_required


@dataclasses.dataclass(frozen=True)
class ExportedModel:
    """One version of a SavedModel. TensorFlow is imported only when `loaded` is first read.

    Attributes:
        client: The `Model` of an ONNX or LiteRT conversion. It then answers in the model's place.
        learned: The rows that it has learned, if `evaluate` has found them in the model's run.
    """

    path: Path
    card: Card
    client: Any = None
    learned: Sequence[RowHashes] = ()

    @classmethod
    def in_memory(cls, servable: Any, card: Card) -> Self:
        """Returns a model that answers as its export would, and has no folder."""

        def by_name(function: Any) -> Callable[..., Any]:
            names = [spec.name for spec in function.input_signature]
            return lambda **inputs: function(*map(inputs.__getitem__, names))

        model = cls(Path(card["task"]), card)
        signatures = {name: by_name(one) for name, one in servable.signatures.items()}
        vars(model)["loaded"] = SimpleNamespace(signatures=signatures, **servable.resources)
        return model

    @property
    def name(self) -> str:
        """The name of the folder that holds the model's versions."""
        return (self.path.parent if self.is_version else self.path).name

    @property
    def is_version(self) -> bool:
        """Whether its folder is named by a version's number."""
        return self.path.name.isdecimal()

    @property
    def is_cell(self) -> bool:
        """Whether this is a trained cell alone, and not a whole model."""
        return self.card["kind"] == CELL

    @property
    def is_joint(self) -> bool:
        """Whether this model serves several tasks, and takes the task as an input."""
        return self.card["kind"] == TASKS

    @functools.cached_property
    def loaded(self) -> Any:
        from casmas_tf.export.saved_models import load

        import_required(self.card)
        return load(self.path)

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model again."""
        return {name: value for name, value in vars(self).items() if name != "loaded"}

    def copy_weights_to(self, variables: Sequence[Any]) -> None:
        """Assigns the export's weights to the variables of the same model, built anew."""
        if [ours.shape for ours in variables] != [theirs.shape for theirs in self.loaded.weights]:
            raise self.cannot_rebuild()
        for ours, theirs in zip(variables, self.loaded.weights, strict=True):
            ours.assign(theirs)

    def lookup_keys(self, table: str) -> list[str]:
        """Reads a vocabulary or a list of subwords back from its lookup table, in order."""
        import tensorflow as tf

        handle = getattr(self.loaded, table).resource_handle
        stored = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=tf.string, Tvalues=tf.int32
        )
        keys, values = (one.numpy() for one in stored)
        keys, values = keys[keys != b""], values[keys != b""]
        # A word's id counts from 1. A subword's value is its id, plus a multiple of their number.
        places = values % len(keys) if table.endswith("subwords") and len(keys) else values
        return [key.decode(errors="surrogateescape") for key in keys[places.argsort()]]

    def diverged(self) -> UserError:
        return UserError(
            f"The model in {self.path} gives numbers that are not finite, because its training "
            "diverged. Train it again with a lower --learning_rate."
        )

    def cannot_rebuild(self) -> UserError:
        return UserError(
            f"{self.path} does not say all that it takes to build this model again. Give --model "
            "its run folder, with checkpoints/model.npz, or its zoo entry."
        )
