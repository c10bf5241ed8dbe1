"""Runs an export in a session, as TF Serving does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.files import without_wildcards


class Session:
    """A loaded export with a graph of its own, so that `close` frees all of it.

    Attributes:
        signatures: The `SignatureDef` of each signature, by name.
    """

    def __init__(self, path: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        try:
            with self._session.graph.as_default(), without_wildcards(path) as readable:
                loaded = tf.compat.v1.saved_model.load(self._session, ["serve"], str(readable))
        except (OSError, ValueError, RuntimeError, tf.errors.OpError) as error:
            self.close()
            raise UserError(f"The model in {path} is damaged: {error}") from None
        self.signatures: dict[str, Any] = dict(loaded.signature_def)

    def input_specs(self, signature: str) -> dict[str, tf.TensorSpec]:
        inputs = sorted(self.signatures[signature].inputs.items())
        return {name: tf.TensorSpec(info.tensor_shape, info.dtype) for name, info in inputs}

    def run(self, signature: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        definition = self.signatures[signature]
        fetches = {name: info.name for name, info in sorted(definition.outputs.items())}
        feed = {definition.inputs[name].name: values for name, values in inputs.items()}
        return self._session.run(fetches, feed)

    def close(self) -> None:
        self._session.close()
