"""How a setting is declared, checked and written as a flag."""

import dataclasses
import enum
import itertools
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from absl import flags

from casmas_tf.settings.uses import Use


class SettingsError(ValueError):
    """A setting is missing or out of range."""


class Rule(NamedTuple):
    """A condition on a value. `expected` completes the sentence "--flag must be ..."."""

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


class Topic(enum.Enum):
    """The headings under which `--helpfull` lists flags, in this order."""

    MAIN = "Main flags"
    COLUMNS = "Columns and labels"
    SPLITS = "Splits"
    INPUTS = "Tokens and frames"
    MODEL = "Model"
    CAPTIONS = "Captioning"
    TRAINING = "Training"
    MODEL_SEARCH = "Model search"
    SEARCH = "Cell search"
    MULTI_TASK = "Multi-task search"
    CONTINUAL = "Continual learning"
    TUNING = "Tuning"
    BASELINES = "Baselines and seeds"
    TEACHER = "Distillation"
    MACHINE = "Machine"
    FLAGFILES = "Flagfiles"


def flag(
    default: Any,
    help: str,
    rule: Rule | None = None,
    *,
    defining: bool = True,
    use: Sequence[Use] = (),
    repeated: bool = False,
) -> Any:
    """Declares a field of a settings class, which is also a flag of the same name.

    Args:
        default: The default value, whose type is also the type of the flag.
        help: What `--help` says about the flag.
        rule: A condition that every value must meet.
        defining: Whether the value is part of a run's identity. A run can be resumed with
            another value only if this is False.
        use: What must all hold for a run to use the flag, besides the `use` of its class. A
            run's flag needs one of the two.
        repeated: Whether a list takes an item each time that the flag is given. Otherwise its
            items are separated by commas.
    """
    metadata = {"help": help, "rule": rule, "defining": defining, "use": use, "repeated": repeated}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of all settings. It checks values, and remembers which fields were given.

    Each topic has a small subclass. A command's settings inherit from the topics that it needs,
    so their keyword arguments are flat, and a stage asks for only the topics that it reads.
    Every subclass becomes a frozen dataclass by itself, and takes no decorator.

    Raises:
        SettingsError: A value has the wrong type, is out of range, or conflicts with another.
    """

    topic: ClassVar[Topic] = Topic.MAIN
    use: ClassVar[Sequence[Use]] = ()
    _given: dataclasses.InitVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __new__(cls, **values: Any) -> Self:
        # `dataclasses.replace` passes the caller's changes first, and then copies every other
        # field in order. `_given` is the first field, so the names before it are the changes.
        named = itertools.takewhile(lambda name: name != "_given", values)
        self = super().__new__(cls)
        object.__setattr__(self, "_given", frozenset([*values.get("_given", ()), *named]))
        return self

    def __post_init__(self, _given: frozenset[str]) -> None:
        for field in dataclasses.fields(self):
            value = _converted(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            rule = field.metadata["rule"]
            if rule is REQUIRED and not value:
                raise SettingsError(f"--{field.name} is required. {field.metadata['help']}")
            if rule and not rule.holds(value):
                raise SettingsError(f"--{field.name} must be {rule.expected}, but is {value!r}.")
        self._check()

    def _check(self) -> None:
        """Checks the rules that involve several fields. An override calls `super()` first."""

    def was_given(self, name: str) -> bool:
        """Returns whether the caller named this setting, even if with its default value.

        `dataclasses.replace` adds the fields that it changes, and no others.
        """
        return name in vars(self)["_given"]

    def as_not_given(self, name: str) -> Self:
        """Returns the same values, as if the caller had not named this setting."""
        return dataclasses.replace(self, _given=vars(self)["_given"] - {name})

    def has_default(self, name: str) -> bool:
        """Returns whether this setting has its default value, whether or not it was given."""
        return getattr(self, name) == getattr(type(self), name)

    def defining_values(self) -> dict[str, Any]:
        """Returns the settings that a run's result depends on, by name."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.metadata["defining"]}

    def as_flags(self) -> list[str]:
        """Returns the lines of an absl flagfile that gives these settings."""
        return [flag_text(name, value) for name, value in dataclasses.asdict(self).items()]

    @classmethod
    def flag_names(cls) -> list[str]:
        """Returns the names of the flags."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def topic_of(cls, name: str) -> Topic:
        """Returns the topic of the class that first declares this field."""
        owner = next(base for base in reversed(cls.__mro__) if name in vars(base))
        return vars(owner).get("topic", Topic.MAIN)

    @classmethod
    def use_of(cls, name: str) -> list[Use]:
        """Returns when a run uses this flag, as it and the class that last declares it say."""
        owner = next(base for base in cls.__mro__ if name in vars(base))
        return [*vars(owner).get("use", ()), *cls.__dataclass_fields__[name].metadata["use"]]


def flag_text(name: str, value: Any) -> str:
    """Writes a setting as it is typed on the command line.

    >>> flag_text("units", 64), flag_text("tasks", ("a", "b,c")), flag_text("verbose", True)
    ('--units=64', '--tasks=a,"b,c"', '--verbose=true')
    """
    if isinstance(value, tuple | list):
        value = flags.CsvListSerializer(",").serialize(value)
    return f"--{name}={str(value).lower() if isinstance(value, bool) else value}"


def _converted(field: dataclasses.Field[Any], value: Any) -> Any:
    """Accepts a path or a spec as text, a single item as a list, and an integer as a float."""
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
