"""Videos or photos to a folder of features. What is already there is not made again.

extraction.json     the recipe: backbones, frames per second, width, and for photos the grid
NAME.npy            [frames, width] in float32
NAME.times.json     each frame's second, and which video they are of
"""

import collections
import dataclasses
import hashlib
import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from casmas_tf.bars import Bar
from casmas_tf.errors import UserError
from casmas_tf.files import cache_root, read_json, replacing, write_json
from casmas_tf.kinds.captions.frames.photos import is_photo, read_clip
from casmas_tf.kinds.captions.frames.stores import RECIPE_FILE, TIMES_SUFFIX
from casmas_tf.kinds.captions.frames.videos import DamagedVideo, video_seconds
from casmas_tf.settings import BackboneSettings, flag_text

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Extracted:
    """The outcome for each video, by its relative path. `failed` gives the reason for each."""

    recipe: Mapping[str, Any]
    made: list[str]
    kept: list[str]
    failed: dict[str, str]


def cache_folder(videos: Path, settings: BackboneSettings) -> Path:
    """Returns the cache folder for a task's features, since the task's folder may be read-only."""
    key = hashlib.sha256(repr((str(videos.resolve()), _wanted(settings))).encode()).hexdigest()
    return cache_root() / "features" / f"{videos.name}-{key[:12]}"


def feature_names(videos: Sequence[str]) -> dict[str, str]:
    """Names each video's features. The extension is dropped, unless two names would then clash."""
    stems = {video: os.path.splitext(video)[0] for video in videos}
    counts = collections.Counter(stem.casefold() for stem in stems.values())
    return {v: stem if counts[stem.casefold()] == 1 else v for v, stem in stems.items()}


def extract_features(
    folder: Path, names: Mapping[str, str], output: Path, settings: BackboneSettings
) -> Extracted:
    """Extracts features.

    `names` maps each video to its features' name. A damaged video is recorded as failed, and the
    others continue.
    """
    _require_own(output, settings)
    lock = filelock.FileLock(output / ".lock")
    try:
        output.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            _log.info("Waiting for another process that is extracting to %s.", output)
            lock.acquire()
    except OSError as error:
        raise UserError(f"Cannot write features to {output}: {error.strerror}.") from None
    try:
        _require_own(output, settings)
        return _extract(folder, names, output, settings)
    finally:
        lock.release()


def _extract(
    folder: Path, names: Mapping[str, str], output: Path, settings: BackboneSettings
) -> Extracted:
    stamps = {video: _stamp(folder / video) for video in names}
    kept = [video for video, name in names.items() if _is_done(output, name, stamps[video])]
    recipe = read_json(output / RECIPE_FILE)["recipe"] if (output / RECIPE_FILE).exists() else {}
    result, rate = Extracted(recipe, [], kept, {}), settings.frames_per_second
    to_do = sorted(set(names) - set(kept))
    if recipe and any(is_photo(video) != ("grid" in recipe) for video in to_do):
        raise UserError(
            f"The features of photos and of videos cannot share {output}. Name a new folder."
        )
    seconds = {video: 0 if is_photo(video) else video_seconds(folder / video) for video in to_do}
    sizes = {video: max(1, math.ceil(rate * own)) for video, own in seconds.items()}
    encoder, bar = None, None
    for video in to_do:
        features, times = (output / f"{names[video]}{end}" for end in (".npy", TIMES_SUFFIX))
        try:
            read = read_clip(folder / video, rate)
        except DamagedVideo as error:
            _log.warning("%s", error)
            result.failed[video] = str(error)
        else:
            if encoder is None:
                encoder, result.recipe = _begin(output, settings, recipe, sizes, read.frames[0])
                bar = Bar(
                    desc="extract",
                    total=sum(sizes.values()),
                    unit=" frames",
                    mininterval=2,
                    smoothing=0,
                )
            with replacing(features) as scratch, scratch.open("wb") as file:
                np.save(file, encoder(read.frames).numpy())
            # Last, because it marks the video as done.
            write_json(times, {"video": stamps[video], "times": read.times}, indent=None)
            result.made.append(video)
        if bar is not None:
            bar.update(sizes[video])
    if bar is not None:
        bar.close()
    return result


def _begin(
    output: Path,
    settings: BackboneSettings,
    recipe: Mapping[str, Any],
    sizes: Mapping[str, int],
    frame: bytes,
) -> tuple[Any, Mapping[str, Any]]:
    """Loads the backbones, stores the recipe, and logs an estimate of the time and disk space."""
    from casmas_tf.pictures.backbones import FRAMES_A_CALL, FrameEncoder

    wanted = _wanted(settings)
    _log.info("Loading %s (--backbones).", " and ".join(wanted["backbones"]))
    if recipe:
        encoder = FrameEncoder.of_recipe(recipe)
    else:
        encoder = FrameEncoder(wanted["backbones"], for_photos=all(map(is_photo, sizes)))
        grid = {"grid": encoder.grid} if encoder.grid else {}
        recipe = {**wanted, "width": encoder.width, "probe": encoder.probe, **grid}
    write_json(output / RECIPE_FILE, {"recipe": recipe})
    began, frames = time.perf_counter(), sum(sizes.values())
    encoder([frame] * FRAMES_A_CALL).numpy()
    minutes = (time.perf_counter() - began) * frames / FRAMES_A_CALL / 60
    _log.info(
        "Extracting %s to %s: about %d min and %d MB.",
        f"{frames:,} photos"
        if encoder.grid
        else f"about {frames:,} frames of {len(sizes):,} videos",
        output,
        math.ceil(minutes),
        math.ceil(4e-6 * frames * (encoder.grid**2 or 1) * encoder.width),
    )
    return encoder, recipe


def _wanted(settings: BackboneSettings) -> dict[str, Any]:
    """Returns the recipe that the settings ask for, with absolute paths."""
    return {
        "backbones": settings.absolute_backbones,
        "frames_per_second": settings.frames_per_second,
    }


def _require_own(output: Path, settings: BackboneSettings) -> None:
    if (output / RECIPE_FILE).exists():
        recipe = read_json(output / RECIPE_FILE)["recipe"]
        for name, value in _wanted(settings).items():
            if recipe[name] != value:
                raise UserError(
                    f"The features in {output} were made with {flag_text(name, recipe[name])}, not "
                    f"{flag_text(name, value)}. Use that flag, or a new --output."
                )
    elif found := next(output.rglob("*.npy"), None):
        raise UserError(
            f"--output: {output} holds features that casmas did not make, such as {found.name}. "
            "Name a new folder."
        )


def _stamp(video: Path) -> str:
    """Identifies a video by its size, start and end, so that a copy matches the original."""
    try:
        with video.open("rb") as file:
            start, size = file.read(2**16), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2**16))
            return f"{size}-{hashlib.sha256(start + file.read()).hexdigest()[:16]}"
    except OSError:
        return ""


def _is_done(output: Path, name: str, stamp: str) -> bool:
    times = output / f"{name}{TIMES_SUFFIX}"
    whole = times.exists() and (output / f"{name}.npy").exists()
    return whole and read_json(times)["video"] == stamp
