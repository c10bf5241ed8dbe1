"""A run or an export, held in memory so that an estimator needs no folder."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self, TypedDict

from casmas_tf.errors import UserError
from casmas_tf.estimators.quiet import quiet_tensorflow
from casmas_tf.export.cards import Card
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import read_record, replacing, write_json
from casmas_tf.kinds.registry import kind_named
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.planning.model_lookup import find_model, run_of
from casmas_tf.planning.plan import Plan
from casmas_tf.running import driver
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import RunResult
from casmas_tf.runs.stored_model import sums_folder
from casmas_tf.settings import ModelChoice

# A run keeps some state in modules, such as its cluster, so two threads take turns.
_ONE_RUN_AT_A_TIME = threading.Lock()
_SAVED = "saved.json"
_LEFT_BY_PROGRAMS = {".lock", ".DS_Store"}


class _Saved(TypedDict):
    """`saved.json`: the `files` that `save` has written, and so may replace."""

    task: str
    files: list[str]


@dataclasses.dataclass(frozen=True)
class HeldModel:
    """The files of a finished run, or of an export that has none.

    Attributes:
        files: Each file's content, under its relative path.
        export: The relative path of the export that answers.
        result, report: Those of the run.
    """

    files: Mapping[str, bytes] = dataclasses.field(repr=False)
    export: Path
    card: Card
    result: RunResult | None = None
    report: str = ""

    @classmethod
    def made_by(
        cls, plan: Plan, task: str, progress: AbstractContextManager[None] | None = None
    ) -> Self:
        """Carries out a plan inside the context `progress`, and reads its folder."""
        with _ONE_RUN_AT_A_TIME, quiet_tensorflow(), progress or contextlib.nullcontext():
            driver.run(plan, owns_process=False)
        return cls.read(find_model(ModelChoice(model=plan.settings.run_dir, task=task)))

    @classmethod
    def read(cls, model: ExportedModel) -> Self:
        run = run_of(model)
        folder = run.path if run else model.path
        paths = [path for path in _files_in(folder) if not run or _is_needed(path, run)]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        held = cls(files, model.path.relative_to(folder), model.card)
        if not run:
            return held
        report = files.get(run.report.name, b"").decode()
        return dataclasses.replace(held, result=run.read_result(), report=report)

    @property
    def finished(self) -> Self:
        """The model with all its files, which a `GrownModel` has yet to make."""
        return self

    @functools.cached_property
    def trained(self) -> TrainedModel[Any]:
        """Loads the export, which needs its files no longer once it is loaded."""
        with self.on_disk(export=True) as folder, quiet_tensorflow():
            export = ExportedModel(folder / self.export, self.card)
            _ = export.loaded
        return kind_named(self.card["kind"]).trained_model(export)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "trained"}

    @contextlib.contextmanager
    def on_disk(self, *, export: bool) -> Iterator[Path]:
        """Yields a temporary folder with only the export that answers, or with no export."""
        exports = self.export if export else Path(RunFolder("").exports.name)
        with tempfile.TemporaryDirectory(prefix="casmas-") as folder:
            own = (name for name in self.files if Path(name).is_relative_to(exports) == export)
            self._write(Path(folder), own)
            yield Path(folder)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a new folder, or replaces one that holds nothing but an earlier `save`."""
        folder = Path(path).expanduser().resolve()
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Name a new or empty folder to save to.")
        written = _read_saved(folder)["files"]
        replaceable = {*written, _SAVED} if written else set()
        present = (file.relative_to(folder).as_posix() for file in _files_in(folder))
        if foreign := [name for name in present if name not in replaceable]:
            raise UserError(
                f"{folder} already holds {', '.join(foreign[:3])}, which save has not written. "
                "Name a new or empty folder."
            )
        if folder == Path.cwd():
            raise UserError("save cannot replace the working folder. Name a folder inside it.")
        with replacing(folder) as scratch:
            self._write(scratch, self.files)
            write_json(scratch / _SAVED, {"task": self.card["task"], "files": list(self.files)})
        return folder

    def _write(self, folder: Path, names: Iterable[str]) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.files[name])


def saved_task(folder: Path) -> str:
    """Returns the task of the model that was saved to a folder, whose run may have others."""
    return _read_saved(folder)["task"]


def _read_saved(folder: Path) -> _Saved:
    if (folder / _SAVED).is_file():
        with contextlib.suppress(UserError):  # It is another program's file of that name.
            return read_record(folder / _SAVED, _Saved)
    return {"task": "", "files": []}


def _files_in(folder: Path) -> list[Path]:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return [file for file in files if file.name not in _LEFT_BY_PROGRAMS]


def _is_needed(file: Path, run: RunFolder) -> bool:
    """A finished run can do without its logs, its teachers' runs and its stages' checkpoints."""
    if file.is_relative_to(run.checkpoints()):
        return file.name == run.stored_model.name or file.parent == sums_folder(file.parent)
    spare = (run.tensorboard, run.teacher(""), run.path / _SAVED)
    return not any(map(file.is_relative_to, spare))
