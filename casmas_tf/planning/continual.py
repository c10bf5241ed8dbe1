"""What a continual run starts from and has to learn. Mistakes are found here, before training."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence

from casmas_tf.backbone.record import files_of
from casmas_tf.cells.choice import require_papers_cell, resolve_cell
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.dataset import RELABELLED, Dataset
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError, suggestion
from casmas_tf.export.cards import ALL_TASKS
from casmas_tf.kinds.abilities import Remembered, SearchesModels, TakesAdditions
from casmas_tf.kinds.registry import kind_named, load_data, reload_data, require
from casmas_tf.planning import embeddings
from casmas_tf.planning.earlier_run import EarlierRun
from casmas_tf.planning.growing import flags_kept_by, load_addition, relabellings
from casmas_tf.planning.plan import ContinualPlan
from casmas_tf.planning.space import implied_space, require_space, with_space
from casmas_tf.runs.folder import RunFolder, require_distinct_files
from casmas_tf.runs.stored_model import StoredTask
from casmas_tf.settings import ContinualSettings
from casmas_tf.settings.search import RIVALS

_log = logging.getLogger(__name__)


def plan_continual(settings: ContinualSettings, sources: Sequence[Source]) -> ContinualPlan:
    """Opens `--from_run`, and reads every task that is new or is to be scored again."""
    origin = EarlierRun.open(settings) if settings.from_run else None
    settings = origin.pass_on(settings) if origin else settings
    require_space(settings, implied_space(settings))
    if settings.method == "exact" and settings.rescore_cell == "latest":
        raise UserError(
            "--rescore_cell=latest needs another --method: under exact, a later cell's edges "
            "belong to later tasks."
        )
    known = _remaining(origin.memory.tasks if origin else {}, settings)
    for record in filter(None, (task.description.get("backbone") for task in known.values())):
        files_of(record)
    sources = _with_updates(list(sources), settings, known)
    require_distinct_files([*known, *(source.name for source in sources)])

    new_data, earlier_data, kept_flags = [], {}, {}
    latest = list(known.values())[-1] if known else None
    for source in sources:
        stored = known.get(source.name)
        if stored and source.name not in (*settings.update, *settings.add_to):
            earlier_data[source.name] = _same_data(source, stored, settings)
        else:
            like = stored or latest
            kept_flags[source.name] = kept = flags_kept_by(stored, settings) if stored else {}
            own = dataclasses.replace(settings, **kept)
            if origin and source.name in settings.add_to:
                new_data.append(load_addition(source, own, origin.memory))
            else:
                new_data.append(load_data(source, own, like.description if like else None))
    relabelled = relabellings(settings, known)
    if not (new_data or settings.remove or relabelled):
        raise UserError(
            f"{settings.from_run} has learned all of --tasks already. Name a new task, or learn "
            "one again with --update=NAME."
        )
    for name, stored in known.items():
        needed = name not in (*earlier_data, *relabelled, *(d.source.name for d in new_data[:1]))
        if needed and (data := _find_again(name, stored, settings)):
            earlier_data[name] = data
    if settings.method in RIVALS:
        _check_rival(settings, new_data, known)
    of_models = implied_space(settings) == "model" and settings.method not in RIVALS
    settings, notes = embeddings.with_default(settings, new_data, searches_models=of_models)
    settings = with_space(settings, new_data)
    if settings.space == "model" and ALL_TASKS in map(str.casefold, (*known, *kept_flags)):
        raise UserError(
            f"export/{ALL_TASKS} serves all tasks. Give that task another name: NAME=PATH."
        )

    cells = _given_cells(settings, [data.source.name for data in new_data])
    settings = dataclasses.replace(
        settings,
        tasks=[str(source) for source in sources],
        from_run=str(origin.folder.path) if origin else "",
        cells=settings.cells and str(RunFolder(settings.cells).path),
    )
    inputs = {"from_run": origin.fingerprint} if origin else {}
    if cells:
        specs = json.dumps({name: str(cell) for name, cell in cells.items()})
        inputs["cells"] = hashlib.sha256(specs.encode()).hexdigest()
    return ContinualPlan(
        settings=settings,
        inputs=inputs,
        notes=notes,
        origin=origin,
        new_data=new_data,
        earlier_data=earlier_data,
        cells=cells,
        kept_flags=kept_flags,
        relabelled=relabelled,
    )


def plan_finishing(origin: EarlierRun, settings: ContinualSettings) -> ContinualPlan:
    """Returns the run that only scores and exports, for steps that were taken in memory."""
    settings = origin.pass_on(settings)
    inputs = {"from_run": origin.fingerprint}
    return ContinualPlan(
        settings=settings,
        inputs=inputs,
        origin=origin,
        new_data=[],
        earlier_data={},
        cells={},
        kept_flags={},
    )


def _remaining(
    known: Mapping[str, StoredTask], settings: ContinualSettings
) -> dict[str, StoredTask]:
    """Checks the names of the tasks that flags are to change. Returns the tasks not removed."""
    for flag in ("update", "add_to", "remove"):
        for name in getattr(settings, flag):
            if name not in known:
                raise UserError(
                    f"--{flag}: {settings.from_run} has no task {name!r}."
                    f"{suggestion(name, known)} Its tasks are {', '.join(known)}."
                )
    left = {name: task for name, task in known.items() if name not in settings.remove}
    if known and not left:
        raise UserError(f"--remove would leave no task of {settings.from_run}. Start a new run.")
    return left


def _check_rival(
    settings: ContinualSettings, new_data: Sequence[Dataset], known: Mapping[str, StoredTask]
) -> None:
    """A method that trains every task again needs each task's rows, and a model space for it."""
    for name, task in known.items():
        if task.joined_rows is not None and new_data and name not in settings.update:
            raise UserError(
                f"--method={settings.method} needs all rows of {name}, but they came in parts "
                f"through --add_to. Give them together: --update={name} --tasks={name}=PATH."
            )
    kinds = {*(d.kind for d in new_data), *(t.description["kind"] for t in known.values())}
    for kind in kinds:
        if not require(kind, SearchesModels, f"--method={settings.method}").has_linear_path:
            examples = kind_named(kind).wording.examples
            raise UserError(f"--method={settings.method} does not work for {examples}. Use exact.")
    if len(kinds) > 1:
        named = " and ".join(sorted(kind_named(kind).wording.examples for kind in kinds))
        raise UserError(f"--method={settings.method} cannot train one network on {named}.")


def _reloaded(source: Source, stored: StoredTask) -> Dataset:
    """Reads a stored task's data as its last step did."""
    description = stored.description
    if stored.joined_rows is None:
        return reload_data(source, description)
    settings = kind_named(description["kind"]).settings_as_described(description)
    kind = require(description["kind"], TakesAdditions, "--add_to")
    known = Remembered(True, stored.learned[:-1], stored.joined_rows)
    return kind.load_addition(source, settings, description, known)


def _with_updates(
    sources: list[Source], settings: ContinualSettings, known: Mapping[str, StoredTask]
) -> list[Source]:
    """Gives each task of --update or --add_to its data from --tasks, or from where it was."""
    named = {source.name for source in sources}
    changed = dict.fromkeys([*settings.update, *settings.add_to])
    missing = [name for name in changed if name not in named]
    lone = len(missing) == len(sources) == 1 and sources[0].name not in known
    if lone and not settings.tasks[0].startswith(f"{sources[0].name}="):
        # As in --update=sick --tasks=sick_corrected.tsv.
        _log.warning(
            "%s is taken as the new data of %s. To add it as a task instead, name it: NAME=PATH.",
            *(settings.tasks[0], missing[0]),
        )
        return [dataclasses.replace(sources[0], name=missing[0])]
    for name in set(missing) & set(settings.add_to):
        raise UserError(f"--add_to={name} needs the new rows. Give them as --tasks={name}=PATH.")
    found = []
    for name in missing:
        if known[name].joined_rows is not None:
            raise UserError(
                f"--update: the rows of {name} came in parts, through --add_to. Give them together "
                f"as --tasks={name}=PATH."
            )
        try:
            found.append(Source.parse(known[name].source))
        except UserError:
            raise UserError(
                f"--update: the data of {name} is no longer at {_place(known[name])}. Give it as "
                f"--tasks={name}=PATH."
            ) from None
    return [*found, *sources]


def _same_data(source: Source, stored: StoredTask, settings: ContinualSettings) -> Dataset:
    data = _reloaded(source, stored)
    if data.fingerprint != stored.description["data"]:
        more = f" give it these rows with --add_to={source.name}," if stored.members else ""
        raise UserError(
            f"{settings.from_run} already has a task {source.name}, with other examples. Learn it "
            f"again with --update={source.name},{more} or add this one under a new name: NAME=PATH."
        )
    return data


def _find_again(name: str, stored: StoredTask, settings: ContinualSettings) -> Dataset | None:
    try:
        data = _reloaded(Source.parse(stored.source), stored)
        if data.fingerprint == stored.description["data"]:
            return data
        cause = "has changed"
    except UserError:
        cause = "is gone or cannot be read"
    if stored.description["data"] == RELABELLED:
        cause = "has the labels from before --relabel"
    if settings.method in RIVALS and settings.tasks and name not in settings.update:
        raise UserError(
            f"--method={settings.method} trains on the earlier tasks too, but the data of {name} "
            f"at {_place(stored)} {cause}. If it is elsewhere, add {name}=PATH to --tasks. "
            "--method=exact needs no earlier data."
        )
    _log.warning(
        "%s will not be rescored: its data at %s %s. If the same examples are elsewhere, add "
        "%s=PATH to --tasks.",
        *(name, _place(stored), cause, name),
    )
    return None


def _place(stored: StoredTask) -> str:
    return stored.source.partition("=")[2]


def _given_cells(settings: ContinualSettings, names: Iterable[str]) -> dict[str, CellSpec]:
    if not settings.cells:
        return {}
    run, cells = RunFolder(settings.cells), {}
    for name in names:
        path = run.cell(name) if run.identity.exists() else run.path / f"{name}.json"
        if not path.is_file():
            raise UserError(f"--cells has no cell for {name}: there is no file {path}.")
        cell = require_papers_cell(resolve_cell(str(path)), f"--cells: {path}")
        if cell.nodes != settings.nodes:
            raise UserError(
                f"--cells: {path} has {cell.nodes} nodes, but the run has "
                f"--nodes={settings.nodes}. All cells of a run have the same number."
            )
        cells[name] = cell
    return cells
