"""Joins the models of several tasks into one, which takes each row's task as an input."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from casmas_tf.export.saved_models import DEFAULT, Servable, signature

_BRANCHES = 5

_Outputs = dict[str, tf.Tensor]


def signature_names(tasks: Mapping[str, Servable]) -> dict[str, str]:
    """Returns the signature that serves each task. Tasks with the same inputs share a signature.

    The first task's signature is the default. The others are named after their first task, so
    that adding a task renames none.
    """
    names: dict[Any, str] = {}
    for task, servable in tasks.items():
        names.setdefault(_inputs(servable), f"like_{task}" if names else DEFAULT)
    return {task: names[_inputs(servable)] for task, servable in tasks.items()}


def joint_servable(tasks: Mapping[str, Servable]) -> Servable:
    """A variable that several tasks' models use is stored once."""
    names, signatures = signature_names(tasks), {}
    for name in dict.fromkeys(names.values()):
        own = {task: one.signatures[DEFAULT] for task, one in tasks.items() if names[task] == name}
        signatures[name] = _by_task(own)
    used = {
        variable.ref(): variable
        for function in signatures.values()
        for variable in function.get_concrete_function().variables
    }
    resources = {
        f"task_{place}_{name}": resource
        for place, servable in enumerate(tasks.values())
        for name, resource in servable.resources.items()
    }
    # A function lists its variables in no fixed order, and an export's digest depends on theirs.
    held = [*(servable.weights for servable in tasks.values()), *resources.values()]
    places = {
        one.ref(): at
        for at, one in enumerate(tf.nest.flatten(held))
        if isinstance(one, tf.Variable)
    }
    weights = [variable for variable in used.values() if variable.dtype != tf.string]
    weights.sort(key=lambda variable: places.get(variable.ref(), -1))
    return Servable(signatures, weights, resources)


def _inputs(servable: Servable) -> tuple[Any, ...]:
    """Returns the inputs, and the names of the outputs that grow with the input, such as tags."""
    function = servable.signatures[DEFAULT]
    outputs = function.get_concrete_function().structured_outputs
    return *function.input_signature, *sorted(n for n, o in outputs.items() if None in o.shape[1:])


def _by_task(functions: Mapping[str, Any]) -> Any:
    """Each row goes to its task's function. An output that a task lacks is 0, or an empty text.

    Outputs with several columns, such as probabilities, are padded with zeros to the widest.
    """
    shapes = [one.get_concrete_function().structured_outputs for one in functions.values()]
    widest: dict[str, tf.TensorSpec] = {}
    for name, output in sorted(
        (entry for own in shapes for entry in own.items()),
        key=lambda entry: [size or 0 for size in entry[1].shape[1:]],
    ):
        widest[name] = tf.TensorSpec(output.shape[1:], output.dtype)
    specs = {spec.name: spec for spec in next(iter(functions.values())).input_signature}

    def padded(found: Mapping[str, tf.Tensor], rows: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {}
        for name, spec in widest.items():
            if name not in found:
                outputs[name] = tf.zeros([rows, *(size or 0 for size in spec.shape)], spec.dtype)
            elif spec.shape.rank and spec.shape[0]:
                outputs[name] = _widened(found[name], spec.shape[0])
            else:
                outputs[name] = found[name]
        return outputs

    def stitched(name: str, rows: list[tf.Tensor], parts: list[tf.Tensor]) -> tf.Tensor:
        if None in widest[name].shape:
            width = tf.reduce_max([tf.shape(part)[1] for part in parts])
            parts = [_widened(part, width) for part in parts]
        return tf.dynamic_stitch(rows, parts)

    def routed(own: Sequence[Any], places: tf.Tensor, inputs: Sequence[tf.Tensor]) -> _Outputs:
        """Many tasks form a tree, so that a request passes by few branches."""
        if len(own) == 1:
            return padded(own[0](*inputs), tf.size(places))
        size = math.ceil(len(own) / _BRANCHES)
        groups = [own[start : start + size] for start in range(0, len(own), size)]
        rows = tf.dynamic_partition(tf.range(tf.size(places)), places // size, len(groups))

        def answers(group: Sequence[Any], at: tf.Tensor) -> _Outputs:
            def taken() -> _Outputs:
                parts = [tf.gather(one, at) for one in inputs]
                return routed(group, tf.gather(places, at) % size, parts)

            return _branch(tf.size(at) > 0, taken, lambda: padded({}, tf.size(at)))

        found = list(map(answers, groups, rows))
        return {name: stitched(name, rows, [one[name] for one in found]) for name in widest}

    @signature(task=tf.TensorSpec([None], tf.string), **specs)
    def serve(task: tf.Tensor, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        matches = tf.equal(task[:, None], list(functions))
        checks = [
            tf.debugging.Assert(
                tf.reduce_all(tf.reduce_any(matches, axis=1)),
                [f"task must be one of {', '.join(functions)} in this signature, but is", task],
            ),
            *(
                tf.debugging.assert_equal(tf.size(task), tf.shape(one)[0], "each row needs a task")
                for one in inputs
            ),
        ]
        with tf.control_dependencies(checks):
            places = tf.argmax(tf.cast(matches, tf.int32), axis=1, output_type=tf.int32)
        return routed(list(functions.values()), places, inputs)

    return serve


def _branch(is_taken: tf.Tensor, taken: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Like `tf.cond`, which would visit every op of the branch that is not taken."""
    outputs = tf.cond(is_taken, taken, otherwise)
    ops = reversed(tf.compat.v1.get_default_graph().get_operations())
    branch = next(op for op in ops if op.type in ("If", "StatelessIf"))
    branch._set_attr("_lower_using_switch_merge", tf.compat.v1.AttrValue(b=False))
    return outputs


def _widened(values: tf.Tensor, width: tf.Tensor | int) -> tf.Tensor:
    missing = width - (values.shape[1] or tf.shape(values)[1])
    return tf.pad(values, [[0, 0], [0, missing]], constant_values=tf.zeros([], values.dtype))
