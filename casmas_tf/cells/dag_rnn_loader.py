"""Lets Keras load a `DagRNN` before its module has been imported.

This module is loaded as soon as Keras is. TensorFlow, or a module that `DagRNN` needs, may then be
only half imported, so the layer itself cannot be imported yet.
"""

from typing import Any

import keras


class DagRNNLoader:
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        from casmas_tf.cells.dag_rnn import DagRNN

        return DagRNN.from_config(config)


keras.saving.get_custom_objects().setdefault("casmas>DagRNN", DagRNNLoader)
