"""The kinds of task that casmas knows. Other packages reach a kind only through this module."""

from typing import Any, TypeAlias, TypeVar

from casmas_tf.data.dataset import Dataset, Description
from casmas_tf.data.sources import Source
from casmas_tf.data.text_files import without_encoding_notes
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.kind import CaptionKind
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.language.kind import LanguageKind
from casmas_tf.kinds.reading.kind import ReadingKind
from casmas_tf.kinds.seq2seq.kind import Seq2SeqKind
from casmas_tf.kinds.tagging.kind import TaggingKind
from casmas_tf.kinds.text.kind import TextKind
from casmas_tf.metrics.metric import Metric
from casmas_tf.settings import DataSettings, TaskSettings

AnyKind: TypeAlias = Kind[Any, Any]
_Ability = TypeVar("_Ability")

KINDS: dict[str, AnyKind] = {}


def register(kind: AnyKind) -> None:
    """Makes a kind available to every command.

    Raises:
        ValueError: Another kind has the same name, or defines one of the metrics differently.
    """
    if kind.name in KINDS:
        raise ValueError(f"A kind called {kind.name!r} is already registered.")
    for other in KINDS.values():
        if clash := [
            n for n, metric in kind.metrics.items() if other.metrics.get(n, metric) != metric
        ]:
            raise ValueError(f"The kind {other.name!r} has another metric called {clash[0]!r}.")
    KINDS[kind.name] = kind


def kind_named(name: str) -> AnyKind:
    """Returns the kind that a run, an export or a task's data names."""
    if name not in KINDS:
        raise UserError(
            f"This casmas does not know tasks of the kind {name!r}, but only {', '.join(KINDS)}. "
            "Upgrade casmas, or register that kind first."
        )
    return KINDS[name]


def kind_called(flag: str) -> AnyKind:
    """Returns the kind that `--kind` names."""
    named = {name: kind for kind in KINDS.values() for name in (kind.name, *kind.aliases)}
    if flag not in named:
        usual = ((*kind.aliases, kind.name)[0] for kind in KINDS.values())
        raise UserError(f"--kind must be one of {', '.join(usual)}, but is {flag!r}.")
    return named[flag]


def metric_named(name: str) -> Metric:
    """Returns the metric that a result names. A figure such as "hours" gets a plain default."""
    known = (kind.metrics[name] for kind in KINDS.values() if name in kind.metrics)
    return next(known, Metric(name, name))


@without_encoding_notes()
def kind_of(source: Source, settings: TaskSettings, like: Description | None = None) -> AnyKind:
    """Finds the kind of a task's files, unless `--kind` names it.

    If several kinds recognise the files, the strongest claim wins. Among equal claims, the kind
    that was registered last wins, because later kinds are more specific.
    """
    if source.given:
        return kind_named(source.given.kind)
    if settings.kind and (named := kind_called(settings.kind)) and not source.synthetic:
        return named
    kinds = [kind for kind in reversed(KINDS.values()) if kind.recognises(source, settings)]
    if len(kinds) == 1:
        return kinds[0]
    claims = []
    for kind in kinds:
        claims.append(kind.claim(source, settings, like))
        if claims[-1] == Claim.SURE:  # That spares the others from reading the files.
            break
    return kinds[claims.index(max(claims))]


def load_data(source: Source, settings: DataSettings, like: Description | None = None) -> Dataset:
    """Reads a task of any kind. The layout of the task that `like` describes is tried first."""
    return kind_of(source, settings, like).load(source, settings, like).without_repeats(settings)


def reload_data(source: Source, description: Description) -> Dataset:
    """Reads and splits a task in the same way as when it was described."""
    kind = kind_named(description["kind"])
    settings = kind.settings_as_described(description)
    return kind.load(source, settings, description).without_repeats(settings)


def require(name: str, ability: type[_Ability], feature: str) -> _Ability:
    """Returns the named kind if it has an ability from `kinds.abilities`.

    Args:
        feature: The command or flag that needs the ability, for the error message.

    Raises:
        UserError: The kind lacks the ability. The message says which kinds have it.
    """
    if isinstance(kind := kind_named(name), ability):
        return kind
    able = [other.wording.examples for other in KINDS.values() if isinstance(other, ability)]
    raise UserError(f"{feature} is for {' and '.join(able)}, and not for {kind.wording.examples}.")


register(TextKind())
register(LanguageKind())
register(Seq2SeqKind())
register(CaptionKind())
register(TaggingKind())
register(ReadingKind())
