"""From caption files to clips, and to their splits."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from casmas_tf.data.split_files import SPLITS
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.data.annotations import CaptionFile
from casmas_tf.kinds.captions.data.moments import Moment
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.settings import DataSettings

# The last id of each split of MSVD (Venugopalan et al. 2015).
_MSVD_SPLITS = {"train": 1200, "validation": 1300, "test": 1970}


class Clip(NamedTuple):
    """A clip with its captions.

    Attributes:
        video: The name of its features or video file. Several moments may share one.
        split: The one it was published in, or empty.
        origin: The name of the file that gave it.
    """

    name: str
    captions: tuple[str, ...]
    video: str
    moment: Moment | None = None
    split: str = ""
    origin: str = ""


def gather_clips(
    files: Iterable[tuple[CaptionFile, str]], mapping: Mapping[str, str] | None = None
) -> list[Clip]:
    """Groups captions by clip. Each file comes with a split, for the rows that name none."""
    clips: dict[str, Clip] = {}
    texts: dict[str, list[str]] = {}
    for file, file_split in files:
        for caption in file.captions:
            split = caption.split or file_split
            if not split and file.layout.startswith("MSVD") and mapping:
                split = _msvd_split(caption.video, mapping)
            new = Clip(caption.clip, (), caption.video, caption.moment, split, file.path.name)
            known = clips.setdefault(new.name, new)
            if split and known.split not in ("", split):
                raise UserError(
                    f"The clip {new.name} is in both the {known.split} split ({known.origin}) and "
                    f"the {split} split ({new.origin}). Keep all its captions in one."
                )
            if split and not known.split:
                clips[new.name] = new
            if caption_words(caption.text):
                texts.setdefault(new.name, []).append(caption.text)
    return [clip._replace(captions=tuple(texts.get(name, ()))) for name, clip in clips.items()]


def _msvd_split(video: str, mapping: Mapping[str, str]) -> str:
    number = re.fullmatch(r"vid(\d+)", mapping.get(video, ""))
    splits = (name for name, last in _MSVD_SPLITS.items() if number and int(number[1]) <= last)
    return next(splits, "")


def split_clips(
    clips: Sequence[Clip], settings: DataSettings, task: str
) -> tuple[dict[str, Sequence[Clip]], dict[str, str]]:
    """Returns the splits and their origins. A missing split is held out of the training clips."""
    splits: dict[str, Sequence[Clip]] = {}
    for split in SPLITS:
        if own := [clip for clip in clips if (clip.split or "train") == split]:
            splits[split] = own
    if "train" not in splits:
        raise UserError(f"{task} has no training clip with both captions and features.")
    origins = {split: own[0].origin for split, own in splits.items()}
    if "test" not in splits and "validation" in splits:
        splits["test"], origins["test"] = splits["validation"], origins["validation"]
        if not settings.select_on_dev:
            del splits["validation"]

    # The moments of a video stay together.
    videos = sorted({clip.video for clip in splits["train"]}, key=lambda v: _rank(v, settings))
    count = max(2, round(settings.holdout_share * len(videos)))
    for split in ("test", "validation"):
        if split not in splits:
            held, videos, training = set(videos[:count]), videos[count:], splits["train"]
            if not videos:
                raise UserError(
                    f"{task} has too few clips ({len(clips)}) to hold out a {split} split of at "
                    "least two. Add clips."
                )
            splits[split] = [clip for clip in training if clip.video in held]
            splits["train"] = [clip for clip in training if clip.video not in held]
            origins[split] = f"a slice of {origins['train']}"
    return {split: splits[split] for split in SPLITS}, {split: origins[split] for split in SPLITS}


def references_fingerprint(clips: Sequence[Clip]) -> str:
    """Hashes the clips' names and captions, but not their features."""
    return hashlib.sha256(json.dumps([(c.name, c.captions) for c in clips]).encode()).hexdigest()


def _rank(video: str, settings: DataSettings) -> bytes:
    return hashlib.sha256(json.dumps([settings.split_seed, video]).encode()).digest()
