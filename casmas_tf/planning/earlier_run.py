"""The run that `--from_run` names. It is only ever read."""

import dataclasses
import hashlib
import logging
from collections.abc import Collection
from typing import Any, cast

from casmas_tf.cells.choice import require_papers_cell, resolve_cell
from casmas_tf.errors import UserError
from casmas_tf.files import copy_file
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.space import implied_space, pinned_flags
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, Scored, Step, TrainResult
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import ContinualSettings, flag_text
from casmas_tf.settings.data import OF_ONE_TASK
from casmas_tf.settings.search import OF_MODEL_SPACE, RIVALS

_SHAPES = ("units", "input_size", "nodes", "embeddings", "separate_encoders", "word_size")
_NOT_INHERITED = (
    "update",
    "add_to",
    "relabel",
    "remove",
    "rescore_cell",
    "class_weights",
    "encoding",
    "tokenizer",
    "data_version",
    "keep_rare_words",
    "calibrate",
    "kind",
    "merge_labels",
    *OF_ONE_TASK,
)
_TRAINING = ("best_epoch", "skipped_steps", "history", "members")
_NOT_SCORES = (
    "cell",
    "weights",
    "exports",
    "trainings",
    "comparison",
    "samples",
    "review",
    *_TRAINING,
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class EarlierRun:
    """A `search` or `train` run is read as a continual run of one step."""

    folder: RunFolder
    memory: StoredModel
    settings: dict[str, Any]

    @classmethod
    def open(cls, settings: ContinualSettings) -> "EarlierRun":
        folder = RunFolder(settings.from_run)
        result, inherited = _usable_result(folder, settings), folder.read_identity()["settings"]
        memory = StoredModel.load(folder.stored_model)
        first = next(iter(memory.tasks.values()))
        if result["command"] != "continual":
            units = 0 if first.members else inherited["units"]
            memory = dataclasses.replace(memory, steps=(_first_step_of(result, units),))
            inherited = {"space": "model" if first.members else "cell", **inherited}
            # A search stores its kind's default, which is no budget for later steps.
            kind = kind_named(first.description["kind"])
            if (
                isinstance(kind, SearchesModels)
                and inherited.get("minutes") == kind.usual_minutes("backbone" in first.description)
                and not inherited["trials"]
            ):
                inherited["minutes"] = 0.0
        # An ensemble reads no shared weights, so it leaves their shapes open.
        for task in [task for task in memory.tasks.values() if not task.members][:1]:
            cell = require_papers_cell(resolve_cell(task.cell), f"--from_run: {settings.from_run}")
            inherited = {**inherited, "nodes": cell.nodes}
        return cls(folder, memory, inherited)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, values in sorted(self.memory.weights.items()):
            digest.update(name.encode() + values.tobytes())
        return digest.hexdigest()

    def pass_on(self, settings: ContinualSettings) -> ContinualSettings:
        """Returns `settings` with this run's value for each setting that the user did not give."""
        if not all(task.members for task in self.memory.tasks.values()):
            self._require_same_shapes(settings)
        settings = dataclasses.replace(settings, **self._inherited(settings))
        if self.settings.get("method") == "exact" and settings.method != "exact":
            _log.warning(
                "%s was learned under exact. Under --method=%s its tasks' answers will change.",
                *(settings.from_run, settings.method),
            )
        return settings

    def _require_same_shapes(self, settings: ContinualSettings) -> None:
        for name in _SHAPES:
            ours = getattr(settings, name)
            theirs = self.settings.get(name, getattr(ContinualSettings, name))
            if settings.was_given(name) and ours != theirs:
                more = " Under exact, --max_task_units makes room." if name == "units" else ""
                raise UserError(
                    f"The weights of {settings.from_run} are made for {flag_text(name, theirs)}, "
                    f"not {flag_text(name, ours)}. Leave that flag out.{more}"
                )

    def _inherited(self, settings: ContinualSettings) -> dict[str, Any]:
        inherited = {
            name: self.settings[name]
            for name in settings.defining_values()
            if name in self.settings and name not in _NOT_INHERITED and not settings.was_given(name)
        }
        space = implied_space(settings)
        if space == "cell" or _needs_models(settings):  # Another flag has implied it.
            inherited.pop("space", None)
        if inherited.get("space", space) == "cell":
            inherited = {n: v for n, v in inherited.items() if n not in (*OF_MODEL_SPACE, "pinned")}
            if inherited.get("method") in RIVALS:
                del inherited["method"]
        elif "pinned" in inherited:
            inherited["pinned"] = [*inherited["pinned"], *pinned_flags(settings)]
        shares_one = any("backbone" in task.description for task in self.memory.tasks.values())
        if shares_one and (inherited.get("space", space) == "cell" or settings.method in RIVALS):
            inherited.pop(
                "embeddings", None
            )  # Those train one network, as they do after any search.
        if settings.trials or settings.minutes:  # A new budget replaces the old one as a whole.
            inherited = {n: v for n, v in inherited.items() if n not in ("trials", "minutes")}
        if "space" in settings.flag_names():
            inherited.setdefault("space", space)
        return inherited

    def copy_examples(self, target: RunFolder, removed: Collection[str]) -> None:
        """Copies the per-example results of the earlier steps, which cannot be computed again."""
        for name in self.memory.tasks.keys() - removed:
            if (path := self.folder.review(name)).is_file() and not target.stored_model.exists():
                copy_file(path, target.review(name))
        kept = [(n, s) for n, s in enumerate(self.memory.steps, 1) if s["task"] not in removed]
        for number, (old_number, step) in enumerate(kept, start=1):
            for name in [name for name in step["scores"] if name not in removed]:
                for path in (self.folder.examples(name), self.folder.examples(name, old_number)):
                    if path.is_file():
                        copy_file(path, target.examples(name, number))


def _first_step_of(result: TrainResult, units: int) -> Step:
    """Presents the result of `search` or `train` as the first step of a continual run."""
    ((name, task),) = result["tasks"].items()
    training: Any = {key: value for key, value in task.items() if key in _TRAINING}
    scores = {key: value for key, value in task.items() if key not in _NOT_SCORES}
    return {
        "task": name,
        "method": result["method"],
        "cell": task["cell"],
        "units": units,
        "new_units": units,
        "offered_units": units,
        "search": result.get("search"),
        "training": training,
        "rescore_cell": "own",
        "scores": {name: cast(Scored, scores)},
    }


def _needs_models(settings: ContinualSettings) -> bool:
    return settings.method in RIVALS or any(getattr(settings, name) for name in OF_MODEL_SPACE)


def _usable_result(folder: RunFolder, settings: ContinualSettings) -> TrainResult | ContinualResult:
    if not folder.identity.is_file():
        raise UserError(f"--from_run: there is no casmas run in {settings.from_run!r}.")
    if RunFolder(settings.run_dir).path.resolve().is_relative_to(folder.path.resolve()):
        raise UserError("--run_dir must be a new folder outside --from_run, which stays as it is.")
    if not folder.result.exists():
        raise UserError(
            f"--from_run: the run in {settings.from_run} has not finished. Its command, given "
            "again, resumes it."
        )
    result = folder.read_result()
    if result["command"] == "tune":
        raise UserError(
            f"--from_run: {settings.from_run} tuned settings, and keeps no model. Train one with "
            f"--flagfile={folder.best_flags} first."
        )
    if "steps" not in result and len(result["tasks"]) > 1:
        raise UserError(
            f"--from_run: {settings.from_run} trained a separate model for each of its tasks. To "
            f"learn them in one model with its cell, use --cells={settings.from_run} instead."
        )
    if not folder.stored_model.exists():
        raise UserError(f"--from_run: the latest weights, {folder.stored_model}, are missing.")
    return result
