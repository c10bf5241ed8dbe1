"""How a setting is declared, checked and written as a flag."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self


class SettingsError(ValueError):
    """A setting is missing or out of range."""


class Rule(NamedTuple):
    expected: str
    holds: Callable[[Any], bool]


def at_least(bound: int) -> Rule:
    return Rule(f"at least {bound}", lambda value: bound <= value < math.inf)


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
SHARE = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)
SMALL_SHARE = Rule("above 0 and below 0.5", lambda value: 0 < value < 0.5)
REQUIRED = Rule("given", bool)


def flag(default: Any, help: str, rule: Rule | None = None, *, defining: bool = True) -> Any:
    """A field. One that is not `defining` may change when a run is resumed."""
    metadata = {"help": help, "rule": rule, "defining": defining}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __new__(cls, **given: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_given", frozenset(given))
        return self

    def was_given(self, name: str) -> bool:
        """Whether the setting was named, even if with its default value."""
        return name in vars(self)["_given"]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _converted(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            rule = field.metadata["rule"]
            if rule is REQUIRED and not value:
                raise SettingsError(f"--{field.name} is required. {field.metadata['help']}")
            if rule and not rule.holds(value):
                raise SettingsError(f"--{field.name} must be {rule.expected}, but is {value!r}.")

    def defining_values(self) -> dict[str, Any]:
        """The settings that a result depends on."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.metadata["defining"]}

    def as_flags(self) -> list[str]:
        """The lines of an absl flagfile that gives these settings."""
        return [flag_text(name, value) for name, value in dataclasses.asdict(self).items()]


def flag_text(name: str, value: Any) -> str:
    """
    >>> flag_text("units", 64), flag_text("tasks", ("a", "b,c")), flag_text("verbose", True)
    ('--units=64', '--tasks=a,"b,c"', '--verbose=true')
    """
    if isinstance(value, tuple | list):
        # absl reads a list as one line of CSV.
        value = ",".join(
            '"' + item.replace('"', '""') + '"' if "," in item or '"' in item else item
            for item in value
        )
    return f"--{name}={str(value).lower() if isinstance(value, bool) else value}"


def _converted(field: dataclasses.Field[Any], value: Any) -> Any:
    """Takes paths and specs for text, one task for a list of them, and integers for floats."""
    kind: Any = type(field.default)
    if kind is tuple and value == "":
        return ()
    if kind is tuple:
        return tuple(map(str, [value] if isinstance(value, str | os.PathLike) else value))
    if kind is str and value is not None:
        return str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value) and kind(value) == value:
        return kind(value)
    expected = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
    raise SettingsError(f"--{field.name} must be {expected[kind]}, but is {value!r}.")
