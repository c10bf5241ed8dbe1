"""Copies exports into a folder that TF Serving reads, each as a new version."""

import contextlib
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import filelock
import numpy as np

from casmas_tf import interrupts
from casmas_tf.errors import UserError
from casmas_tf.export.cards import CELL, Card
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.serving_folder import ModelList, models_without_padding, write_batching
from casmas_tf.export.versions import drafting, newest_version, remove_drafts
from casmas_tf.files import EXPORT_CARD, absolute, file_digests
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.model_lookup import chosen_task, exports_in, read_card
from casmas_tf.products import rebuilding
from casmas_tf.products.handing_on import check_export
from casmas_tf.settings import PublishSettings
from casmas_tf.settings.products import ServedNames

_log = logging.getLogger(__name__)


class Published(TypedDict):
    """The `version` that is now served, and whether this call added it.

    Attributes:
        lost: The answers, such as classes, that the version before could give and this cannot.
    """

    version: int
    changed: bool
    lost: NotRequired[list[str]]


class Publication(TypedDict):
    """The published `models` by name.

    Attributes:
        without_padding: All models in the serving folder whose requests a server must not pad.
    """

    models: dict[str, Published]
    without_padding: list[str]


def publish(settings: PublishSettings) -> Publication:
    """Adds a version of each model that differs from its newest one in the serving folder."""
    folder, models = absolute(settings.serving_dir), named_models(settings)
    for model in models.values():
        check_export(model, keep_rare_words=settings.keep_rare_words)
    with interrupts.handled(), contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock"))
        except OSError as error:
            raise UserError(f"--serving_dir: cannot write to {folder}: {error.strerror}.") from None
        listed = ModelList(folder)
        for place in filter(Path.is_dir, folder.iterdir()):
            remove_drafts(place)
        served = {name: newest_version(folder / name, EXPORT_CARD) for name in models}
        drafts = {
            name: stack.enter_context(drafting(folder / name))
            for name, model in models.items()
            if _differs(model, served[name])
        }
        lost = {name: _lost_answers(models[name], served[name]) for name in drafts}
        for name, draft in drafts.items():  # No version appears before all are copied.
            _copy(models[name], draft.path)
        served |= {name: draft.release() for name, draft in drafts.items()}
        unpadded = models_without_padding(folder)
        write_batching(folder, may_pad=not unpadded)
        listed.include(models, settings.base_path)
    published: dict[str, Published] = {}
    for name, path in served.items():
        assert path
        published[name] = {"version": int(path.name), "changed": name in drafts}
        if lost.get(name):
            published[name]["lost"] = lost[name]
    return {"models": published, "without_padding": unpadded}


def named_models(settings: ServedNames) -> dict[str, ExportedModel]:
    """Returns the exports that `--model` stands for, by the names to serve them under."""
    found = exports_in(settings)
    whole = [model for model in found if not model.is_cell]
    if settings.name and not settings.task and (joint := [m for m in found if m.is_joint]):
        return {settings.name: joint[0]}
    if settings.task or (settings.name and len(whole) > 1):
        task = chosen_task(settings, [model.card["task"] for model in found])
        found = [model for model in found if model.card["task"] == task]
    if len(found) == 1:
        return {settings.name or found[0].name: found[0]}
    models = {}
    for model in found:
        suffix = "-cell" if model.is_cell else ""
        if settings.with_cells or not suffix:
            models[settings.name + suffix if settings.name else model.name] = model
    return models


def _differs(model: ExportedModel, served: Path | None) -> bool:
    if served is None:
        return True
    card = read_card(served)
    if card["kind"] != model.card["kind"] or any(
        before.get(key) != after.get(key)
        for before, after in _same_tasks(card, model.card).values()
        for key in ("kind", "signature", *kind_named(after["kind"]).input_fields)
    ):
        raise UserError(
            f"{served.parent} holds a model with other inputs than {model.path}, and its clients "
            "would fail. Publish this one under another --name."
        )
    with contextlib.suppress(UserError):  # A damaged copy is reported and replaced below.
        if depends_on_batch(ExportedModel(served, card)):
            return True
    if file_digests(model.path).items() <= file_digests(served).items():
        return False
    if "digest" not in card or card["digest"] != model.card.get("digest"):
        return True
    try:  # Two exports of one model differ in their files, but so does a damaged copy.
        _check(ExportedModel(served, card))
    except UserError as error:
        _log.warning("%s. It is replaced by a new version.", str(error).rstrip("."))
        return True
    return False


def depends_on_batch(model: ExportedModel) -> bool:
    """Returns whether a server would change the model's answers by joining requests."""
    is_of_one_task = not (model.is_cell or model.is_joint)
    return is_of_one_task and kind_named(model.card["kind"]).trained_model(model).depends_on_batch


def _same_tasks(served: Card, new: Card) -> dict[str, tuple[Any, Any]]:
    """Returns both cards' descriptions of each task that both models serve."""
    if "tasks" not in new:
        return {} if new["kind"] == CELL else {"": (served, new)}
    return {
        name: (own, new["tasks"][name])
        for name, own in served["tasks"].items()
        if name in new["tasks"]
    }


def _lost_answers(model: ExportedModel, served: Path | None) -> list[str]:
    """For a model of several tasks, an answer is named as "TASK: CLASS", or "TASK: all"."""
    if served is None:
        return []
    card = read_card(served)
    lost = [f"{name}: all" for name in card.get("tasks", ()) if name not in model.card["tasks"]]
    for name, (before, after) in _same_tasks(card, model.card).items():
        answers = kind_named(after["kind"]).lost_answers(before, after)
        lost += [f"{name}: {answer}" if name else answer for answer in answers]
    return lost


def _check(model: ExportedModel) -> None:
    """Loads and warms up a model, so that a fault is found here and not by the server."""
    import tensorflow as tf

    from casmas_tf.export.servability import unservable_parts
    from casmas_tf.export.warmup import WARMUP, replay_warmup

    signatures = model.loaded.signatures
    if parts := unservable_parts(model.path):
        raise UserError(
            f"TF Serving cannot run {model.path}, because it has {', '.join(parts)}. Export it "
            "again: 'casmas zoo add' does that from a finished run, without training."
        )

    def run(name: str, inputs: Mapping[str, Any]) -> Any:
        return signatures[name](**{key: tf.constant(values) for key, values in inputs.items()})

    outputs = replay_warmup(model.path, run) if (model.path / WARMUP).exists() else []
    if not all(np.isfinite(one).all() for one in outputs if one.dtype.is_floating):
        raise model.diverged()


def _copy(model: ExportedModel, target: Path) -> None:
    from casmas_tf.export.samples import input_specs
    from casmas_tf.export.warmup import WARMUP, write_warmup

    _check(model)
    if depends_on_batch(model):  # A server joins the rows of different clients.
        rebuilding.export_anew(model, target)
        return
    for path in filter(Path.is_file, model.path.rglob("*")):
        copy = target / path.relative_to(model.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    if not (target / WARMUP).exists() and not model.is_joint:
        strings = {} if model.is_cell else kind_named(model.card["kind"]).string_samples
        inputs = {name: input_specs(one) for name, one in model.loaded.signatures.items()}
        write_warmup(target, inputs, strings)
