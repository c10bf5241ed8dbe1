"""`casmas publish`."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import filelock

from casmas_tf.errors import UserError
from casmas_tf.export.cards import CARD, read_card
from casmas_tf.export.serving_folder import ModelList, write_batching
from casmas_tf.export.versions import drafting, newest_version
from casmas_tf.files import FORMAT, absolute, file_digests
from casmas_tf.pipeline.model_lookup import ExportedModel, chosen_task, exports_in
from casmas_tf.settings import PublishSettings


def run_publish(settings: PublishSettings) -> dict[str, Any]:
    """Adds a version of each model that differs from its newest one in the serving folder."""
    folder, models = absolute(settings.serving_dir), _chosen(settings)
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock"))
        except OSError as error:
            raise UserError(f"--serving_dir: cannot write to {folder}: {error.strerror}.") from None
        listed = ModelList(folder)
        served = {name: newest_version(folder / name, CARD) for name in models}
        drafts = {
            name: stack.enter_context(drafting(folder / name))
            for name, model in models.items()
            if _differs(model, served[name])
        }
        for name, draft in drafts.items():  # No version appears before all are copied.
            _copy(models[name], draft.path)
        served |= {name: draft.release() for name, draft in drafts.items()}
        write_batching(folder)
        listed.include(models, settings.base_path)
    return {
        "format": FORMAT,
        "command": "publish",
        "serving_dir": str(folder),
        "models": {
            name: {"version": int(path.name), "changed": name in drafts}
            for name, path in served.items()
            if path
        },
    }


def _chosen(settings: PublishSettings) -> dict[str, ExportedModel]:
    """By the names to serve them under."""
    found = exports_in(settings)
    whole = [model for model in found if model.card["kind"] != "cell"]
    if settings.task or (settings.name and len(whole) > 1):
        task = chosen_task(settings, [model.card["task"] for model in found])
        found = [model for model in found if model.card["task"] == task]
    if len(found) == 1:
        return {settings.name or found[0].name: found[0]}
    models = {}
    for model in found:
        suffix = "-cell" * (model.card["kind"] == "cell")
        if settings.with_cells or not suffix:
            models[settings.name + suffix if settings.name else model.name] = model
    return models


def _differs(model: ExportedModel, served: Path | None) -> bool:
    if served is None:
        return True
    card = read_card(served)
    if any(card.get(key) != model.card.get(key) for key in ("kind", "texts", "feature_width")):
        raise UserError(
            f"{served.parent} holds a model with other inputs than {model.path}, and its clients "
            "would fail. Publish this one under another --name."
        )
    if "digest" in card and "digest" in model.card:
        return card["digest"] != model.card["digest"]
    return not file_digests(model.path).items() <= file_digests(served).items()


def _copy(model: ExportedModel, target: Path) -> None:
    """A damaged model is found here, and not by the server."""
    from casmas_tf.export.warmup import WARMUP, write_warmup

    signatures = model.loaded.signatures
    for path in filter(Path.is_file, model.path.rglob("*")):
        copy = target / path.relative_to(model.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    if not (target / WARMUP).exists():
        write_warmup(target, signatures)
