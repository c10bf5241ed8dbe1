"""Runs an exported captioner on features, videos or photos."""

import base64
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from casmas_tf.bars import Bar
from casmas_tf.data.given_values import shown
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS
from casmas_tf.data.tables.writing import Sheet
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.captions.data import splits
from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.description import CaptionDescription, described, grid_of
from casmas_tf.kinds.captions.frames import stores
from casmas_tf.kinds.captions.frames.photos import is_photo, read_clip, thumbnail
from casmas_tf.kinds.captions.frames.stores import FileStore, Store
from casmas_tf.kinds.captions.frames.videos import DamagedVideo
from casmas_tf.kinds.captions.scoring import caption_scores, evaluate_captions
from casmas_tf.kinds.captions.videos import cached_features, find_videos
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.settings import DataSettings, EvaluateSettings, PredictSettings, flag_text

_CLIPS_A_CALL = 64

_log = logging.getLogger(__name__)


class SeenClip(NamedTuple):
    """The features of the frames that a model reads, and a `record` of which those are."""

    features: np.ndarray
    record: dict[str, Any]


class TrainedCaptioner(TrainedModel[CaptionDescription]):
    """Gives each `clip` a `caption` and its `score`.

    A row in memory is a clip's features [frames, width], or a path as `--input` takes it.
    """

    def question_of(self, row: Any, place: str) -> Path | np.ndarray:
        if isinstance(row, str | os.PathLike):
            return Path(row).expanduser()
        with contextlib.suppress(TypeError, ValueError):
            frames = np.asarray(row, np.float32)
            if frames.ndim == 2 and frames.size and np.isfinite(frames).all():
                return frames
        raise UserError(
            f"{place} must be the path of a video, a photo or features, or finite features of the "
            f"shape [frames, {self.description['feature_width']}], but is {shown(row)}."
        )

    def answers(self, questions: Sequence[Any]) -> list[Answer]:
        answers = []
        for are_paths, rows in itertools.groupby(enumerate(questions), _has_path):
            if are_paths:
                answers += [one for _, path in rows for one in caption_path(self.export, path)]
            else:
                clips = [(str(number), frames.copy) for number, frames in rows]
                answers += caption_features(self.export, "The features of X[{}]".format, clips)
        return answers

    @property
    def text_columns(self) -> Sequence[str]:
        return []

    def answer_input(self, settings: PredictSettings) -> list[Answer]:
        return self.predict([settings.input])

    def answer_sheet(self, settings: PredictSettings) -> Sheet:
        answers = self.answer_input(settings)
        columns = list(dict.fromkeys(key for answer in answers for key in answer))
        rows = [list(map(answer.get, columns)) for answer in answers]
        return Sheet(columns, rows, len(rows), [Path(settings.input).expanduser()])

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        encoding = settings.encoding or self.as_trained.encoding
        model, as_trained = self.export, dataclasses.replace(self.as_trained, encoding=encoding)
        listing = splits.list_clips(source, encoding)
        if not listing.store:
            require_backbone(model)
        listing = splits.with_features(listing, functools.partial(cached_features, as_trained))
        store = listing.store
        assert store is not None
        require_same_recipe(model, store)
        splits.warn_of_left_out_clips(listing)
        rows, training = _test_split(source, listing, as_trained, model)
        clips = rows.examples
        readers = [
            (clip.name, functools.partial(splits.clip_frames, store, clip)) for clip in clips
        ]
        captions = [answer["caption"] for answer in caption_features(model, store.of, readers)]
        test = evaluate_captions(captions, [clip.captions for clip in clips])
        return rows.with_scores(caption_scores(test, clips, training))


def _has_path(numbered: tuple[int, Any]) -> bool:
    return isinstance(numbered[1], Path)


def _test_split(
    source: Source, listing: splits.Listing, settings: DataSettings, model: ExportedModel
) -> tuple[ScoredRows, Sequence[Clip]]:
    """Returns the test clips, and the clips from which a constant caption is taken."""
    try:
        data = splits.load_captions(source, listing, settings)
    except UserError:  # There may be nothing to train on. Clips are then checked when scored.
        data = None
    if data and data.fingerprint == described(model)["data"]:
        return ScoredRows.of_test_split(data, settings), data.splits["train"]
    by_split = ([c for c in listing.clips if (c.split or "train") == s] for s in reversed(SPLITS))
    clips, store = next(filter(None, by_split)), listing.store
    assert store is not None

    def content_of(clip: Clip) -> str:
        return splits.clip_content(np.ascontiguousarray(splits.clip_frames(store, clip)).mean(0))

    rows = ScoredRows.unlearned(model, clips, content_of, clips[0].origin)
    return rows, rows.examples


def caption_path(model: ExportedModel, path: Path) -> list[dict[str, Any]]:
    """The `clip`, `caption` and `score` of each clip of a file or folder, in the order of names."""
    if not _has_features(path):
        return _caption_videos(model, *_find(model, path))
    store = FileStore(path)
    require_same_recipe(model, store)
    clips = [(name, functools.partial(store.read, name)) for name in store.names]
    return caption_features(model, store.of, clips)


def clips_in(model: ExportedModel, path: Path) -> dict[str, Callable[[], SeenClip]]:
    """The function that reads each clip of a file or folder, under its name."""
    if _has_features(path):
        store = FileStore(path)
        require_same_recipe(model, store)

        def stored(name: str) -> SeenClip:
            return _seen(described(model), store.read(name), store.of(name))

        return {name: functools.partial(stored, name) for name in store.names}
    folder, videos = _find(model, path)
    recipe = require_backbone(model)

    @functools.cache
    def encoder() -> Any:
        from casmas_tf.pictures.backbones import FrameEncoder

        return FrameEncoder.of_recipe(recipe)

    def decoded(name: str) -> SeenClip:
        frames = read_clip(folder / name, recipe["frames_per_second"]).frames
        if grid_of(described(model)):  # Of a video, it sees the frame in the middle.
            photo = frames[len(frames) // 2]
            record: dict[str, Any] = {"photo": base64.b64encode(thumbnail(photo)).decode()}
            return SeenClip(encoder()(np.array([photo], object)).numpy(), record)
        places = sample_evenly(len(frames), described(model)["max_frames"]).tolist()
        pictures = [frames[place] for place in places]
        record = {
            "frames": places,
            "seconds": [round(place / recipe["frames_per_second"], 2) for place in places],
            "pictures": [
                base64.b64encode(thumbnail(one) if is_photo(name) else one).decode()
                for one in pictures
            ],
        }
        return SeenClip(encoder()(np.array(pictures, object)).numpy(), record)

    return {name: functools.partial(decoded, name) for name in videos}


def caption_features(
    model: ExportedModel,
    origin_of: Callable[[str], str],
    clips: Sequence[tuple[str, Callable[[], np.ndarray]]],
) -> list[dict[str, Any]]:
    """Captions clips. Each is a name, and a function that reads the clip's features.

    Args:
        origin_of: Says where a clip's features are from, for an error message.
    """
    description = described(model)
    counted = Bar(clips, "predict", unit=" clips", delay=5)
    pending = (
        (name, _seen(description, read(), origin_of(name)).features) for name, read in counted
    )
    answers, width = [], description["feature_width"]
    while batch := list(itertools.islice(pending, _CLIPS_A_CALL)):
        padded = np.zeros([len(batch), max(len(own) for _, own in batch), width], np.float32)
        for row, (_, frames) in zip(padded, batch, strict=True):
            row[: len(frames)] = frames
        lengths = np.array([len(frames) for _, frames in batch], np.int32)
        answer = model.loaded.signatures["serving_default"](features=padded, lengths=lengths)
        answers += _rows(model, [name for name, _ in batch], answer)
    return answers


def require_backbone(model: ExportedModel) -> dict[str, Any]:
    """Returns the recipe by which the model's features are made from videos."""
    if not (recipe := described(model)["extraction"]):
        raise UserError(
            f"The captioner of {model.card['task']} cannot read video files or photos. It was "
            f"trained on features that casmas did not extract ({described(model)['feature_width']} "
            "wide), so it does not know how to make them. Give it features that were made in the "
            "same way, or train on features from 'casmas extract'."
        )
    return recipe


def require_same_recipe(model: ExportedModel, store: Store) -> None:
    ours, theirs = described(model)["extraction"], store.recipe
    if ours and theirs and store.grid != grid_of(described(model)):
        given, needed = ("photos", "videos") if store.grid else ("videos", "photos")
        raise UserError(
            f"The features in {store.place} are of {given}, but the model needs those of {needed}."
        )
    if ours and theirs and not np.allclose(ours["probe"], theirs["probe"], 0.01):
        raise UserError(
            f"The features in {store.place} are from {', '.join(theirs['backbones'])}, but the "
            f"model needs those of {flag_text('backbones', ours['backbones'])}."
        )


def _find(model: ExportedModel, path: Path) -> tuple[Path, list[str]]:
    return find_videos(path, "--input", photos_first=bool(grid_of(described(model))))


def _has_features(path: Path) -> bool:
    if path.is_dir():
        return bool(stores.files_in(path, stores.SUFFIXES))
    return path.exists() and path.suffix.lower() in stores.SUFFIXES


def _seen(description: CaptionDescription, frames: np.ndarray, origin: str) -> SeenClip:
    if frames.shape[1] != (width := description["feature_width"]):
        raise UserError(
            f"{origin} are {frames.shape[1]} wide, but the model was trained on features that are "
            f"{width} wide."
        )
    places = sample_evenly(len(frames), description["max_frames"])
    return SeenClip(frames[places].astype(np.float32), {"frames": places.tolist()})


def _caption_videos(
    model: ExportedModel, folder: Path, videos: Sequence[str]
) -> list[dict[str, Any]]:
    """Among several files, a damaged one gets no caption but an `error`."""
    rate = require_backbone(model)["frames_per_second"]
    answers: list[dict[str, Any]] = []
    for video in Bar(videos, "predict", unit=" files", delay=5):
        try:
            frames = read_clip(folder / video, rate).frames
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
            model, [video], model.loaded.signatures["frames"](frames=pictures, lengths=lengths)
        )
    return answers


def _rows(model: ExportedModel, names: Sequence[str], answer: Any) -> list[dict[str, Any]]:
    if not np.isfinite(answer["score"].numpy()).all():
        raise model.diverged()
    columns = zip(names, answer["caption"].numpy(), answer["score"].numpy(), strict=True)
    return [
        {"clip": name, "caption": caption.decode(), "score": float(str(score))}
        for name, caption, score in columns
    ]
