"""A captioning task: three checked splits of clips, and where their features are."""

import collections
import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from casmas_tf.bars import Bar
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.data.annotations import CaptionFile, read_captions
from casmas_tf.kinds.captions.data.clips import Clip, gather_clips, split_clips
from casmas_tf.kinds.captions.data.folders import find_caption_files
from casmas_tf.kinds.captions.data.names import Names, bare_name, media_in, read_mapping, some
from casmas_tf.kinds.captions.data.shapes import Shapes
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.frames.photos import is_photo
from casmas_tf.kinds.captions.frames.stores import FileStore, Store
from casmas_tf.settings import DataSettings

Extract = Callable[[Path, Sequence[str]], Store]
"""Gives the features of these video files of a folder, but for those that cannot be decoded."""

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Listing:
    """The clips that have both captions and a video or features, none of which have been read.

    Attributes:
        videos: The folder of videos or photos, where there is no `store` yet.
        left_out: The names of the other clips, under each reason.
    """

    files: Sequence[CaptionFile]
    clips: Sequence[Clip]
    store: Store | None
    videos: Path | None
    left_out: Mapping[str, Sequence[str]]


@dataclasses.dataclass(frozen=True)
class CaptionData(Dataset):
    """A captioning task's clips.

    Attributes:
        mean, scale: Each feature's mean over the training frames, and their spread around it.
        clip_means: The mean of each clip's frames, by the clip's name.
    """

    kind = "captions"
    listing: Listing
    store: Store
    splits: Mapping[str, Sequence[Clip]]
    mean: np.ndarray
    scale: float
    frame_counts: Sequence[int]
    clip_means: Mapping[str, np.ndarray]

    def content_of(self, example: Clip) -> str:
        return clip_content(self.clip_means[example.name])

    def directions(self, clips: Sequence[Clip]) -> np.ndarray:
        """Returns the unit vector from the training `mean` towards each clip's mean."""
        centred = np.stack([self.clip_means[clip.name] for clip in clips]) - self.mean
        norms = np.linalg.norm(centred, axis=1, keepdims=True)
        return (centred / np.maximum(norms, 1e-12)).astype(np.float32)


def clip_content(mean: np.ndarray) -> str:
    """A clip is known by the mean of its frames' features, whatever its name and its captions."""
    return hashlib.sha256(mean.astype(np.float32).tobytes()).hexdigest()


def constant_caption(clips: Sequence[Clip]) -> str:
    """Returns the most common caption. A tie goes to the caption with the most common words."""
    texts = [" ".join(caption_words(text)) for clip in clips for text in {*clip.captions}]
    counts = collections.Counter(texts)
    words = collections.Counter(word for text in texts for word in text.split())
    return max(
        sorted(counts), key=lambda text: (counts[text], min(map(words.__getitem__, text.split())))
    )


def clip_frames(store: Store, clip: Clip) -> np.ndarray:
    frames = store.read(clip.video)
    return (
        frames[clip.moment.frames(len(frames), store.times(clip.video))] if clip.moment else frames
    )


def list_clips(source: Source, encoding: str = "") -> Listing:
    if source.path is None:
        shapes = Shapes()
        return Listing([], shapes.clips, shapes, None, {})
    if source.part:
        raise UserError(f"{source.path} has captions, and --task_column is for tasks of texts.")
    folder = find_caption_files(source.path)
    files = {
        read_path: read_captions(read_path, folder.told, encoding) for read_path in folder.captions
    }
    mapping = read_mapping(folder.mapping) if folder.mapping else {}
    clips = gather_clips(((file, folder.captions[path]) for path, file in files.items()), mapping)
    listed_in = {
        bare_name(name): (split, file.name)
        for file, split in folder.split_lists.items()
        for name in read_text(file, encoding).split()
    }
    for number, clip in enumerate(clips):
        if not clip.split and (own := listed_in.get(bare_name(clip.video))):
            clips[number] = clip._replace(split=own[0], origin=own[1])
    aliases = {**mapping, **{k: v for file in files.values() for k, v in file.aliases.items()}}

    store = FileStore(folder.features) if folder.features else None
    if store:
        kind, place, present = "features", store.place, list(store.names)
    elif folder.videos:
        place = str(folder.videos)
        present = media_in(folder.videos, photos_first="photos" in folder.told)
        kind = "photo" if any(map(is_photo, present)) else "video"
    else:
        raise UserError(
            f"{source.path} has captions for {len(clips):,} clips, but no features and no videos "
            'or photos. Put them there, or write features = "PATH", videos = "PATH" or photos = '
            '"PATH" in a task.toml there.'
        )
    names = Names(present)
    found = [(clip, names.find(clip.video, aliases.get(clip.video, ""))) for clip in clips]
    usable = _merged([clip._replace(video=name) for clip, name in found if name and clip.captions])
    listed = {name for _, name in found}
    left_out = {
        f"no {kind}": [clip.name for clip, name in found if clip.captions and not name],
        "no caption": [clip.name for clip in clips if not clip.captions]
        + [name for name in present if name not in listed],
    }
    if not usable:
        raise UserError(
            f"No clip of {source.path} has both a caption and {kind}. The captions are for "
            f"{some([clip.name for clip in clips if clip.captions], 3) or 'no clip'}, and {place} "
            f"has {some(present, 3) or 'none'}."
        )
    left_out = {reason: clips for reason, clips in left_out.items() if clips}
    return Listing(list(files.values()), usable, store, folder.videos, left_out)


def _merged(clips: Sequence[Clip]) -> list[Clip]:
    """Two spellings of one clip, as `a` and `a.mp4`, must not end up in two splits."""
    merged: dict[object, Clip] = {}
    for clip in clips:
        known = merged.setdefault((clip.video, clip.moment), clip)
        if known.split != clip.split:
            raise UserError(
                f"{known.name} and {clip.name} are the same clip, but not in the same split."
            )
        if known is not clip:
            merged[clip.video, clip.moment] = known._replace(
                captions=known.captions + clip.captions
            )
    return list(merged.values())


def with_features(listing: Listing, extract: Extract) -> Listing:
    if listing.store or not listing.videos:
        return listing
    store = extract(listing.videos, list(dict.fromkeys(clip.video for clip in listing.clips)))
    made = set(store.names)
    failed = [clip.name for clip in listing.clips if clip.video not in made]
    reason = "a damaged photo" if store.grid else "a damaged video"
    return dataclasses.replace(
        listing,
        clips=[clip for clip in listing.clips if clip.video in made],
        store=store,
        left_out={**listing.left_out, **({reason: failed} if failed else {})},
    )


def load_captions(source: Source, listing: Listing, settings: DataSettings) -> CaptionData:
    """Reads every clip's features once, to check them, and keeps only their mean."""
    store = listing.store
    assert store is not None
    splits, origins = split_clips(listing.clips, settings, str(source.path))
    training = {clip.name for clip in splits["train"]}
    digest, counts, means = hashlib.sha256(), [], {}
    widths: dict[int, list[str]] = collections.defaultdict(list)
    sums: dict[int, np.ndarray] = {}
    for clip in Bar(listing.clips, "check", unit=" clips", delay=5):
        frames = np.ascontiguousarray(clip_frames(store, clip))
        digest.update(json.dumps([clip.name, clip.split, clip.captions]).encode())
        digest.update(frames.data)
        width, means[clip.name] = frames.shape[1], frames.mean(axis=0)
        widths[width].append(clip.video)
        if clip.name in training:
            counts.append(len(frames))
            own = [
                frames.sum(axis=0, dtype=float),
                np.einsum("ij,ij->j", frames, frames, dtype=float),
            ]
            sums[width] = sums.get(width, 0) + np.array(own)
    usual = max(widths, key=lambda width: len(widths[width]))
    for width, names in widths.items():
        if width != usual:
            raise UserError(
                f"The features of {some(names)} in {store.place} are {width} wide, but those of "
                f"{len(widths[usual]):,} other clips are {usual} wide. Each is [frames, width]."
            )
    mean, square = sums[usual] / sum(counts)
    scale = float(np.sqrt(np.maximum(square - mean**2, 0).mean())) or 1.0
    return CaptionData(
        source, splits, origins, digest.hexdigest(), listing, store, mean, scale, counts, means
    )


def warn_of_left_out_clips(listing: Listing) -> None:
    for file in listing.files:
        for reason, count in file.passed_over.items():
            _log.warning("%s: passed over %s rows %s.", file.path, f"{count:,}", reason)
    for reason, names in listing.left_out.items():
        _log.warning(
            "Left out %s clips with %s: %s.%s",
            *(f"{len(names):,}", reason, some(names)),
            " 'casmas inspect --json' names all." if len(names) > 5 else "",
        )
