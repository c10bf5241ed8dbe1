"""Picks a model on a run's frontier, and writes it as a SavedModel, without data or training."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import absolute, copy_folder
from casmas_tf.kinds.registry import metric_named
from casmas_tf.planning.model_lookup import read_card, run_of
from casmas_tf.products.handing_on import check_description
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import FrontierModel
from casmas_tf.runs.stored_frontier import load_from_frontier
from casmas_tf.settings import ExportSettings


class Picked(FrontierModel):
    """A model on the frontier, with its `number` and the `metric` of its validation score."""

    number: int
    metric: str


class Copied(TypedDict):
    output: str
    task: str
    files: list[str]


def pick(model: ExportedModel, settings: ExportSettings) -> Picked:
    """Returns the model of `--frontier`, or else the one that scores best within the limits."""
    folder, task = _run(model), model.card["task"]
    timings = folder.read_timings()
    if not timings or task not in timings.get("frontier", {}):
        raise UserError(
            f"The run in {folder.path} has kept no frontier. Only a model search keeps one, and "
            "not under --transfer_to, nor in casmas 0.2.0 or earlier. Run `casmas search` again."
        )
    metric = metric_named(folder.read_result()["tasks"][task]["metric"])
    frontier: list[Picked] = [
        {**one, "number": number, "metric": metric.name}
        for number, one in enumerate(timings["frontier"][task], start=1)
    ]
    fitting = [
        one
        for one in frontier
        if settings.frontier in (0, one["number"])
        and not 0 < settings.max_latency_ms < one["latency_ms"]
        and not 0 < settings.max_weights < one["weights"]
    ]
    if not fitting:
        given = (f"--{name}={getattr(settings, name)}" for name in settings.picking_flags)
        raise UserError(
            f"No model on the frontier of {task} fits {' '.join(given)}. {_listing(frontier)}"
        )
    return max(fitting, key=lambda one: (metric.oriented(one["score"]), one["exported"]))


@contextlib.contextmanager
def exported(
    model: ExportedModel, picked: Picked | None, settings: ExportSettings
) -> Iterator[ExportedModel]:
    """Yields the picked model's SavedModel, which is temporary unless it is the run's own."""
    if not picked or picked["exported"]:
        yield model
        return
    folder, task = _run(model), model.card["task"]
    for path in (folder.frontier(task), folder.stored_model_of(task)):
        if not path.exists():
            raise UserError(f"The frontier's models cannot be built without {path}.")
    memory = load_from_frontier(folder, task, picked["number"])
    check_description(memory.tasks[task].description, keep_rare_words=settings.keep_rare_words)
    from casmas_tf.running import outputs, task_building

    built = task_building.load_model(memory, task)
    with tempfile.TemporaryDirectory(prefix="casmas-") as scratch:
        outputs.save_model(built, path := Path(scratch, f"{task}-frontier-{picked['number']}"))
        yield dataclasses.replace(model, path=path, card=read_card(path))


def require_free(model: ExportedModel, settings: ExportSettings) -> None:
    """A further SavedModel in a run's `export` folder would be taken for the run's own."""
    output, run = absolute(settings.output), run_of(model)
    if output.is_file() or any(output.glob("*")):
        raise UserError(f"--output: {output} holds other files. Name a new or an empty folder.")
    if output.is_relative_to(own := run.exports if run else model.path):
        raise UserError(f"--output: {output} lies inside {own}. Name a folder outside that.")


def copy(model: ExportedModel, settings: ExportSettings) -> Copied:
    copy_folder(model.path, output := absolute(settings.output))
    files = sorted(path.name for path in output.iterdir())
    return {"output": str(output), "task": model.card["task"], "files": files}


def _run(model: ExportedModel) -> RunFolder:
    if folder := run_of(model):
        return folder
    raise UserError(f"--model: {model.path} has no frontier. Give the folder of a search's run.")


def _listing(frontier: Sequence[Picked]) -> str:
    return " ".join(
        f"Model {one['number']} takes {one['latency_ms']:g} ms and has {one['weights']:,} weights."
        for one in frontier
    )
