"""Gives an export the interface of TF Hub's reusable SavedModels."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf


def make_reusable(holder: Any, function: Any, weights: Sequence[tf.Variable]) -> None:
    """Gives `holder` a `__call__` that runs a signature, and the lists of its variables.

    It takes a dict of the signature's inputs, or a lone input by itself. Rows that are all equally
    long need no `lengths`. A lone output is returned by itself. `training` changes nothing.
    """
    specs = {spec.name: spec for spec in function.input_signature}
    main, *others = (name for name in specs if name != "lengths")
    traced = function.get_concrete_function()

    @tf.function(autograph=False)
    def call(inputs: Any, training: bool = False) -> Any:
        if not isinstance(inputs, Mapping):
            inputs = {main: inputs}
            if "lengths" in specs:
                shape = tf.shape(inputs[main])
                inputs["lengths"] = tf.fill(shape[:1], shape[1])
        outputs = traced(*(inputs[name] for name in specs))
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    stand_alone = not others and ("lengths" not in specs or specs[main].shape[1] is None)
    for form in [specs, *[specs[main]] * stand_alone]:
        for training in (False, True):
            call.get_concrete_function(form, training)
    places = {variable.ref(): place for place, variable in enumerate(weights)}
    holder.__call__, holder.regularization_losses = call, []
    holder.variables = sorted(traced.variables, key=lambda one: places.get(one.ref(), len(places)))
    holder.trainable_variables = [variable for variable in holder.variables if variable.trainable]
