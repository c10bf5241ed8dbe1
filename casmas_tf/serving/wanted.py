"""Finds the versions that `serve --model` stands for. This needs no TensorFlow."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from casmas_tf.errors import UserError
from casmas_tf.export.serving_folder import MODELS_CONFIG, ModelList
from casmas_tf.export.versions import versions_in
from casmas_tf.files import EXPORT_CARD, absolute
from casmas_tf.products.publishing import named_models
from casmas_tf.settings import ServeSettings


class Wanted(NamedTuple):
    """The folder of each version of a model, and the version that each label stands for."""

    versions: Mapping[int, Path]
    labels: Mapping[str, int]


def wanted_models(settings: ServeSettings) -> dict[str, Wanted]:
    """A folder of `publish` is served as its `models.config` says."""
    folder = absolute(settings.model)
    if not (folder / MODELS_CONFIG).exists():
        return {
            name: Wanted({int(model.path.name) if model.is_version else 1: model.path}, {})
            for name, model in named_models(settings).items()
        }
    if settings.task or settings.name or settings.with_cells:
        raise UserError(
            f"{folder} is served as its {MODELS_CONFIG} says, so leave out --task, --name and "
            "--with_cells. To serve one of its models, give that model's folder as --model."
        )
    if not (listed := ModelList(folder).models):
        raise UserError(f"{folder / MODELS_CONFIG} lists no models.")
    return {model.name: _as_listed(folder, model) for model in listed}


def _as_listed(folder: Path, model: Any) -> Wanted:
    """The listed path is where a container sees the model, so only its last part counts."""
    paths = versions_in(folder / PurePosixPath(model.base_path).name, EXPORT_CARD)
    policy = model.model_version_policy
    if policy.HasField("specific"):
        paths = [path for path in paths if int(path.name) in policy.specific.versions]
    elif not policy.HasField("all"):
        paths = paths[-max(policy.latest.num_versions, 1) :]
    return Wanted({int(path.name): path for path in paths}, dict(model.version_labels))
