"""Describes the interface of the installed casmas as plain JSON values.

`record.py` stores these descriptions for a release. The tests describe the present code with the
same functions, and check that nothing of the stored description is missing.
"""

import dataclasses
import inspect
import re

import casmas_tf


def describe_flags(command, help_text):
    """Returns the flags in a command's help text, each with its default value.

    The default is None for flags that are not settings, such as `--json`.
    """
    settings = getattr(casmas_tf, f"{command.title()}Settings")
    defaults = {field.name: _plain(field.default) for field in dataclasses.fields(settings)}
    return {name: defaults.get(name) for name in re.findall(r"^ {0,4}--(\w+)", help_text, re.M)}


def describe_names():
    """Returns every public function, class, method and property, with its parameters."""
    described = {}
    for module in (casmas_tf, casmas_tf.zoo):
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            described[full_name] = _parameters(value)
            for member in _members(value) if inspect.isclass(value) else ():
                described[f"{full_name}.{member}"] = _parameters(getattr(value, member))
    return described


def describe_signatures(export):
    """Returns the inputs and outputs of each signature of a SavedModel.

    The inputs are a list, which must stay equal, because a new input would break every client.
    """
    import tensorflow as tf

    def types(specs):
        return {name: f"{spec.dtype.name}, rank {spec.shape.rank}" for name, spec in specs.items()}

    return {
        name: {
            "inputs": sorted(map(": ".join, types(function.structured_input_signature[1]).items())),
            "outputs": types(function.structured_outputs),
        }
        for name, function in tf.saved_model.load(str(export)).signatures.items()
    }


def result_keys(value, path=""):
    """Returns the path of every key in a result. `[]` stands for the items of a list.

    >>> sorted(result_keys({"trials": [{"score": 50.0}], "format": 1}))
    ['format', 'trials', 'trials[].score']
    """
    if isinstance(value, list):
        return {key for item in value for key in result_keys(item, f"{path}[]")}
    keys = set()
    for name, item in value.items() if isinstance(value, dict) else ():
        key = f"{path}.{name}" if path else name
        keys |= {key, *result_keys(item, key)}
    return keys


def _members(cls):
    """Lists the public members, except those that a base class of Keras or Python defines."""
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("casmas_tf")]
    fields = getattr(cls, "__dataclass_fields__", {})
    return [
        name
        for name in dir(cls)
        if not name.startswith("_")
        and name not in fields
        and not any(hasattr(base, name) for base in foreign)
    ]


def _parameters(value):
    """Gives each parameter's position and default value, as far as the parameter has them."""
    if inspect.isclass(value):
        value = value.__init__
    if not inspect.isroutine(value):
        return {}
    described = {}
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
        entry = described[stars.get(parameter.kind, parameter.name)] = {}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            entry["position"] = position
        if parameter.default is not parameter.empty:
            entry["default"] = _plain(parameter.default)
    return described


def _plain(default):
    if isinstance(default, tuple | list):
        return [_plain(item) for item in default]
    return default if isinstance(default, str | int | float | None) else repr(default)
