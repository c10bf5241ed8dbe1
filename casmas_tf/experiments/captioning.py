"""Runs an exported captioner on features or on video files."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from casmas_tf.data.captions import stores
from casmas_tf.data.captions.stores import FileStore, Store, sample_evenly
from casmas_tf.errors import UserError
from casmas_tf.experiments.extract import find_videos
from casmas_tf.experiments.kind import Record
from casmas_tf.experiments.models import ExportedModel
from casmas_tf.features.videos import DamagedVideo, read_video
from casmas_tf.settings import flag_text

_CLIPS_A_CALL = 64

_log = logging.getLogger(__name__)


def caption_path(model: ExportedModel, path: Path) -> list[Record]:
    """The `clip`, `caption` and `score` of each clip of a file or folder, in the order of names."""
    if path.is_dir():
        has_features = bool(stores.files_in(path, stores.SUFFIXES))
    else:
        has_features = path.exists() and path.suffix.lower() in stores.SUFFIXES
    if not has_features:
        return _caption_videos(model, *find_videos(path, "--input"))
    store = FileStore(path)
    require_same_recipe(model, store)
    clips = [(name, functools.partial(store.read, name)) for name in store.names]
    return caption_features(model, store, clips)


def caption_features(
    model: ExportedModel, store: Store, clips: Sequence[tuple[str, Callable[[], np.ndarray]]]
) -> list[Record]:
    """`clips` has each one's name, and the function that reads its frames."""
    width, limit = model.card["feature_width"], model.card["max_frames"]

    def sampled() -> Iterator[tuple[str, np.ndarray]]:
        for name, read in tqdm.tqdm(clips, "predict", unit=" clips", delay=5, mininterval=2):
            frames = read()
            if frames.shape[1] != width:
                raise UserError(
                    f"{store.of(name)} are {frames.shape[1]} wide, but the model was trained on "
                    f"features that are {width} wide."
                )
            yield name, frames[sample_evenly(len(frames), limit)]

    answers, pending, loaded = [], sampled(), functools.cache(model.load)
    while batch := list(itertools.islice(pending, _CLIPS_A_CALL)):
        padded = np.zeros([len(batch), max(len(own) for _, own in batch), width], np.float32)
        for row, (_, frames) in zip(padded, batch, strict=True):
            row[: len(frames)] = frames
        lengths = np.array([len(frames) for _, frames in batch], np.int32)
        answer = loaded().signatures["serving_default"](features=padded, lengths=lengths)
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


def _caption_videos(model: ExportedModel, folder: Path, videos: Sequence[str]) -> list[Record]:
    """Among several videos, a damaged one gets no caption but an `error`."""
    require_backbone(model)
    answers: list[Record] = []
    loaded = functools.cache(model.load)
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
        if "frames" not in loaded().signatures:
            raise UserError(
                f"{model.path} was exported without its backbone, which could not be loaded then. "
                "Give it features from 'casmas extract' instead."
            )
        pictures, lengths = np.array([frames], object), np.array([len(frames)], np.int32)
        answers += _rows([video], loaded().signatures["frames"](frames=pictures, lengths=lengths))
    return answers


def _rows(names: Sequence[str], answer: Any) -> list[Record]:
    columns = zip(names, answer["caption"].numpy(), answer["score"].numpy(), strict=True)
    return [
        {"clip": name, "caption": caption.decode(), "score": float(str(score))}
        for name, caption, score in columns
    ]
