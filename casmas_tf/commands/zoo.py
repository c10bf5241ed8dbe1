"""`casmas zoo`."""

import dataclasses
import logging
from typing import Any, cast

from casmas_tf import interrupts
from casmas_tf.cells.choice import require_from_scratch
from casmas_tf.errors import UserError
from casmas_tf.export.versions import drafting, versions_in
from casmas_tf.files import FORMAT
from casmas_tf.planning.resolve import resolve
from casmas_tf.products.recipes import Recipe
from casmas_tf.products.zoo_entry import TrainedTask
from casmas_tf.running import driver
from casmas_tf.settings import ZooSettings
from casmas_tf.zoo.cards import problems_of, seal
from casmas_tf.zoo.entries import RECIPE, Entry, Zoo, require_entry_name
from casmas_tf.zoo.records import SPEC_ONLY, ZooCard
from casmas_tf.zoo.remote import write_index

_TOLD = ("summary", "credit", "terms", "get_data")

_log = logging.getLogger(__name__)


def run_zoo(settings: ZooSettings) -> dict[str, Any]:
    """Lists, shows, adds, builds, verifies or indexes zoo entries, as `settings.action` says.

    Returns:
        The `entries` that were acted on, each with the contents of its card.

    Raises:
        UserError: An entry or a run is missing, or an entry does not verify.
    """
    reading = {"list": _list, "show": _show, "verify": _verify}
    act = {**reading, "add": _add, "build": _build, "index": _index}
    entries = act[settings.action](Zoo(settings.zoo), settings)
    return {
        "format": FORMAT,
        "command": "zoo",
        "action": settings.action,
        "entries": [
            {"name": one.name, "version": one.path.name, "path": str(one.path), **one.card}
            for one in entries
        ],
    }


def _list(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    """An entry that cannot be read gets a warning, and does not hide the others."""
    readable = []
    for entry in _show(zoo, settings) or zoo.entries(own_only=_own_only(zoo, settings)):
        try:
            readable += [entry] if entry.card else []
        except UserError as error:
            _log.warning("%s", error)
    return readable


def _show(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    return [zoo.get(name) for name in settings.names]


def _verify(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    """Verifies the named entries, or else every version of every entry."""
    entries = _show(zoo, settings) or [
        zoo.whole(path)
        for folder in zoo.folders(own_only=_own_only(zoo, settings))
        for path in versions_in(folder)
    ]
    if problems := [f"  {entry}: {text}" for entry in entries for text in problems_of(entry)]:
        remedy = "A version never changes. Put its files back, or add a new version."
        raise UserError("\n".join(["The zoo does not verify:", *problems, remedy]))
    return entries


def _own_only(zoo: Zoo, settings: ZooSettings) -> bool:
    if settings.zoo and not zoo.folders(own_only=True):
        raise UserError(f"--zoo: there is no zoo entry in {settings.zoo!r}.")
    return bool(settings.zoo)


def _add(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    """Adds a version. Texts that the flags do not give are taken from the previous version."""
    (name,) = settings.names
    require_entry_name(name)
    before: Any = entry.card if (entry := zoo.find(zoo.own / name)) else {}
    told = {key: getattr(settings, key) or before.get(key, "") for key in _TOLD}
    trained = TrainedTask.open(settings) if settings.model else None
    with interrupts.handled(), drafting(zoo.own / name) as draft:
        if trained:
            kind, cell = trained.entry_kind, trained.stored.cell
        else:
            kind, cell = SPEC_ONLY, str(require_from_scratch(zoo.cell(settings.cell)))
        facts = trained.write(draft.path) if trained else {}
        seal(draft.path, cast(ZooCard, {**told, "kind": kind, "cell": cell, **facts}))
        added = Entry(draft.release())
    write_index(zoo.own)
    return [added]


def _index(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    if not (entries := zoo.entries(own_only=True)):
        raise UserError(f"--zoo: there is no zoo entry in {zoo.own}.")
    write_index(zoo.own)
    return entries


def _build(zoo: Zoo, settings: ZooSettings) -> list[Entry]:
    """Returns the version that was followed, and then the new one."""
    entry, _ = zoo.get(settings.names[0]), zoo.own  # An address is refused before any training.
    entry.require_weights()
    card, run_dir = entry.card, settings.run_dir or f"runs/zoo/{entry.name}"
    flags = [f"--flagfile={entry.path / RECIPE}", f"--run_dir={run_dir}"]
    recipe = Recipe.read(card["recipe"]["command"], flags).on_data(settings.data or "data")
    if missing := recipe.missing:
        raise UserError(
            f"{entry.name} needs data that is not at {', '.join(map(str, missing))}. Name the "
            f"folder that holds it with --data. {card.get('get_data', '')}"
        )
    driver.run(resolve(recipe.settings))
    told: Any = {key: getattr(settings, key) or card.get(key, "") for key in _TOLD}
    adding = dataclasses.replace(
        settings,
        action="add",
        names=[entry.name],
        model=run_dir,
        task=card["task"],
        part="cell" if card["kind"] == "cell" else "model",
        data=settings.data or "data",
        **told,
    )
    (built,) = _add(zoo, adding)
    for name, fingerprint in built.card["recipe"]["data"].items():
        if fingerprint != card["recipe"]["data"].get(name):
            _log.warning("Your %s has other examples than %s had, so scores differ.", name, entry)
    return [entry, built]
