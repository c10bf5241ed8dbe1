"""From caption files to clips, and to their splits."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from casmas_tf.data.holdout import by_key, by_rank, complete_splits
from casmas_tf.data.split_files import SPLITS
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.kinds.captions.data.annotations import CaptionFile
from casmas_tf.kinds.captions.data.moments import Moment
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.settings import DataSettings

# The last id of each split of MSVD (Venugopalan et al. 2015).
_MSVD_SPLITS = {"train": 1200, "validation": 1300, "test": 1970}
_FEWEST = 2  # CIDEr is 0 for a single clip.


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

    def assign(training: Sequence[Clip], missing: Sequence[str]) -> list[str]:
        videos = list(dict.fromkeys(clip.video for clip in training))  # Moments stay together.
        rule = by_key if settings.data_version > 1 else by_rank
        of_video = dict(zip(videos, rule(videos, missing, settings, least=_FEWEST), strict=True))
        counts = collections.Counter(of_video.values())
        if not counts["train"] or any(counts[split] < _FEWEST for split in missing):
            raise UserError(
                f"{task} has too few clips ({len(clips)}) to hold out a {missing[-1]} split of at "
                "least two. Add clips."
            )
        return [of_video[clip.video] for clip in training]

    return complete_splits(splits, origins, settings, assign)


def references_fingerprint(clips: Sequence[Clip]) -> str:
    """Hashes the clips' names and captions, but not their features."""
    return json_digest([(c.name, c.captions) for c in clips])
