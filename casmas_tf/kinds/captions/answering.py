"""Runs an exported captioner on features or on video files."""

import base64
import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tqdm

from casmas_tf.commands.extract import find_videos
from casmas_tf.errors import UserError
from casmas_tf.features import stores
from casmas_tf.features.stores import FileStore, Store, sample_evenly
from casmas_tf.features.videos import DamagedVideo, read_video
from casmas_tf.kinds.kind import Record
from casmas_tf.pipeline.model_lookup import ExportedModel
from casmas_tf.settings import flag_text

_CLIPS_A_CALL = 64

_log = logging.getLogger(__name__)


class SeenClip(NamedTuple):
    """The features of the frames that a model reads, and a `record` of which those are."""

    features: np.ndarray
    record: Record


def caption_path(model: ExportedModel, path: Path) -> list[Record]:
    """The `clip`, `caption` and `score` of each clip of a file or folder, in the order of names."""
    if not _has_features(path):
        return _caption_videos(model, *find_videos(path, "--input"))
    store = FileStore(path)
    require_same_recipe(model, store)
    clips = [(name, functools.partial(store.read, name)) for name in store.names]
    return caption_features(model, store, clips)


def clips_in(model: ExportedModel, path: Path) -> dict[str, Callable[[], SeenClip]]:
    """The function that reads each clip of a file or folder, under its name."""
    if _has_features(path):
        store = FileStore(path)
        require_same_recipe(model, store)

        def stored(name: str) -> SeenClip:
            return _seen(model, store.read(name), store.of(name))

        return {name: functools.partial(stored, name) for name in store.names}
    folder, videos = find_videos(path, "--input")
    require_backbone(model)
    recipe = model.card["extraction"]

    @functools.cache
    def encoder() -> Any:
        from casmas_tf.features.backbones import FrameEncoder

        return FrameEncoder.of_recipe(recipe)

    def decoded(name: str) -> SeenClip:
        frames = read_video(folder / name, recipe["frames_per_second"]).frames
        places = sample_evenly(len(frames), model.card["max_frames"]).tolist()
        pictures = [frames[place] for place in places]
        record = {
            "frames": places,
            "seconds": [round(place / recipe["frames_per_second"], 2) for place in places],
            "pictures": [base64.b64encode(picture).decode() for picture in pictures],
        }
        return SeenClip(encoder()(np.array(pictures, object)).numpy(), record)

    return {name: functools.partial(decoded, name) for name in videos}


def caption_features(
    model: ExportedModel, store: Store, clips: Sequence[tuple[str, Callable[[], np.ndarray]]]
) -> list[Record]:
    """`clips` has each one's name, and the function that reads its frames."""
    counted = tqdm.tqdm(clips, "predict", unit=" clips", delay=5, mininterval=2)
    pending = ((name, _seen(model, read(), store.of(name)).features) for name, read in counted)
    answers, width = [], model.card["feature_width"]
    while batch := list(itertools.islice(pending, _CLIPS_A_CALL)):
        padded = np.zeros([len(batch), max(len(own) for _, own in batch), width], np.float32)
        for row, (_, frames) in zip(padded, batch, strict=True):
            row[: len(frames)] = frames
        lengths = np.array([len(frames) for _, frames in batch], np.int32)
        answer = model.loaded.signatures["serving_default"](features=padded, lengths=lengths)
        answers += _rows([name for name, _ in batch], answer)
    return answers


def require_backbone(model: ExportedModel) -> None:
    if not model.card["extraction"]:
        raise UserError(
            f"The captioner of {model.card['task']} cannot read video files. It was trained on "
            f"features that casmas did not extract ({model.card['feature_width']} wide), so it "
            "does not know how to make them. Give it features that were made in the same way, or "
            "train on features from 'casmas extract'."
        )


def require_same_recipe(model: ExportedModel, store: Store) -> None:
    ours, theirs = model.card["extraction"], store.recipe
    if ours and theirs and not np.allclose(ours["probe"], theirs["probe"], 0.01):
        raise UserError(
            f"The features in {store.place} are from {', '.join(theirs['backbones'])}, but the "
            f"model needs those of {flag_text('backbones', ours['backbones'])}."
        )


def _has_features(path: Path) -> bool:
    if path.is_dir():
        return bool(stores.files_in(path, stores.SUFFIXES))
    return path.exists() and path.suffix.lower() in stores.SUFFIXES


def _seen(model: ExportedModel, frames: np.ndarray, origin: str) -> SeenClip:
    if frames.shape[1] != (width := model.card["feature_width"]):
        raise UserError(
            f"{origin} are {frames.shape[1]} wide, but the model was trained on features that are "
            f"{width} wide."
        )
    places = sample_evenly(len(frames), model.card["max_frames"])
    return SeenClip(frames[places].astype(np.float32), {"frames": places.tolist()})


def _caption_videos(model: ExportedModel, folder: Path, videos: Sequence[str]) -> list[Record]:
    """Among several videos, a damaged one gets no caption but an `error`."""
    require_backbone(model)
    answers: list[Record] = []
    for video in tqdm.tqdm(videos, "predict", unit=" videos", delay=5, mininterval=2):
        try:
            frames = read_video(
                folder / video, model.card["extraction"]["frames_per_second"]
            ).frames
        except DamagedVideo as error:
            if len(videos) == 1:
                raise
            _log.warning("%s", error)
            answers.append({"clip": video, "caption": None, "score": None, "error": str(error)})
            continue
        if "frames" not in model.loaded.signatures:
            raise UserError(
                f"{model.path} was exported without its backbone, which could not be loaded then. "
                "Give it features from 'casmas extract' instead."
            )
        pictures, lengths = np.array([frames], object), np.array([len(frames)], np.int32)
        answers += _rows(
            [video], model.loaded.signatures["frames"](frames=pictures, lengths=lengths)
        )
    return answers


def _rows(names: Sequence[str], answer: Any) -> list[Record]:
    columns = zip(names, answer["caption"].numpy(), answer["score"].numpy(), strict=True)
    return [
        {"clip": name, "caption": caption.decode(), "score": float(str(score))}
        for name, caption, score in columns
    ]
