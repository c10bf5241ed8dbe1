"""Which files of a task hold its captions, its id mapping, and its features, videos or photos."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

from casmas_tf.data.split_files import (
    SPLITS,
    listed,
    read_task_file,
    split_named,
    splits_in_name,
    tables_in,
)
from casmas_tf.data.text_files import plain_name
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.data.annotations import MissingColumn, read_captions
from casmas_tf.kinds.captions.data.names import VIDEO_SUFFIXES, Names, media_in
from casmas_tf.kinds.captions.frames import stores
from casmas_tf.pictures.files import PHOTO_SUFFIXES

KEYS = ("captions", "features", "videos", "photos", "id_mapping", "clip_column", "caption_column")
_PUBLISHED = re.compile(
    r"caption|videodatainfo|^sents_|video.?corpus|descriptions?\b|_data\.json|vatex"
    r"|(?<!lemma)\.token\.|^dataset_(flickr|coco)"
)
_PHOTO_FOLDERS = "photo|image|img|pic"
_SPLIT_LIST = re.compile(r"(train|dev|val|test)_?images\.txt$", re.IGNORECASE)  # As Flickr8k's.


@dataclasses.dataclass(frozen=True)
class CaptionFolder:
    """The files of a captioning task.

    Attributes:
        captions: Each file, with the split that its name or `task.toml` gives it, if any.
        videos: The folder of videos or photos.
        split_lists: Each file that lists the names in a split, with that split.
        told: What `task.toml` says.
    """

    captions: Mapping[Path, str]
    mapping: Path | None
    features: Path | None
    videos: Path | None
    split_lists: Mapping[Path, str]
    told: Mapping[str, str]


def is_for_captions(path: Path, encoding: str = "") -> bool:
    """Returns whether the files may be a captioning task.

    A file's name, or a video or an array beside it, counts only if the file has captions of clips.
    Pictures lie beside all sorts of data, so they count only if a file without labels names them.
    """
    folder = path if path.is_dir() else path.parent
    told = read_task_file(path, None) if path.is_dir() else {}
    media = _media(folder, stores.SUFFIXES, "feat", anywhere=path.is_dir()) or _media(
        folder, VIDEO_SUFFIXES, "video|clip", anywhere=path.is_dir()
    )
    if set(told) & set(KEYS):
        return True
    if media and re.search("feat|video|clip", media.name.lower()):
        return not _is_running_text(path, encoding)
    files = _tables(path) if path.is_dir() else [path]
    likely = [file for file in files if media or _PUBLISHED.search(file.name.lower())]
    if any(_has_captions(file, encoding) for file in likely):
        return True
    photos = _media(folder, PHOTO_SUFFIXES, _PHOTO_FOLDERS, anywhere=path.is_dir())
    return photos is not None and any(_describes(file, photos, encoding) for file in files)


def _is_running_text(path: Path, encoding: str) -> bool:
    """A faulty sheet beside the videos is still meant as captions, and gets their error."""
    if not path.is_file() or plain_name(path).suffix.lower() not in ("", ".txt"):
        return False
    try:
        read_captions(path, {}, encoding)
    except UserError:
        return True
    return False


def _describes(file: Path, photos: Path, encoding: str) -> bool:
    """Returns whether the file has no labels, and most of its rows name one of the photos."""
    try:
        read = read_captions(file, {}, encoding)
        if read.has_labels:
            return False
        names = Names(media_in(photos, photos_first=True))
        found = [names.find(one.video, read.aliases.get(one.video, "")) for one in read.captions]
    except UserError:
        return False
    return 2 * found.count(None) < len(found)


def _tables(folder: Path) -> list[Path]:
    """Flickr8k and COCO keep their captions in a subfolder, beside other annotations."""
    if tables := tables_in(folder):
        return tables
    inner = [
        one
        for one in listed(folder)
        if one.is_dir() and re.search("annotations|_text$", one.name.lower())
    ]
    files = [file for one in inner for file in tables_in(one)]
    return [
        file
        for file in files
        if _PUBLISHED.search(file.name.lower()) or _SPLIT_LIST.search(file.name)
    ]


def _has_captions(file: Path, encoding: str) -> bool:
    try:
        return bool(read_captions(file, read_task_file(file.parent, None), encoding).captions)
    except UserError as error:
        return not isinstance(error, MissingColumn)


def find_caption_files(path: Path) -> CaptionFolder:
    """A task that is a single file has its features or videos beside it."""
    folder = path if path.is_dir() else path.parent
    told = read_task_file(folder, (*SPLITS, *KEYS))

    def named(key: str) -> Path | None:
        place = (folder / Path(told[key]).expanduser()).resolve() if key in told else None
        if place and not place.exists():
            raise UserError(f"{folder / 'task.toml'}: {key} names {place}, which does not exist.")
        return place

    tables = [
        file
        for file in _tables(folder)
        if file.name != stores.RECIPE_FILE and not file.name.endswith(stores.TIMES_SUFFIX)
    ]
    split_lists = {
        file: split_named(found[1].lower())
        for file in tables
        if (found := _SPLIT_LIST.search(file.name))
    }
    tables = [file for file in tables if file not in split_lists]
    mapping = named("id_mapping") or mapping_beside(folder)
    given = {file: key for key in (*SPLITS, "captions") if (file := named(key))}
    if not path.is_dir():
        captions = {path: ""}
    elif given:
        captions = {file: key if key in SPLITS else "" for file, key in given.items()}
    else:
        captions = _caption_files(folder, [file for file in tables if file != mapping])
    features, videos = named("features"), named("videos") or named("photos")
    if not features and not videos:
        features = _media(folder, stores.SUFFIXES, "feat")
    if not features and not videos:
        videos = _media(folder, VIDEO_SUFFIXES, "video|clip") or _media(
            folder, PHOTO_SUFFIXES, _PHOTO_FOLDERS
        )
    return CaptionFolder(captions, mapping, features, videos, split_lists, told)


def mapping_beside(folder: Path) -> Path | None:
    """A file of ids, named as MSVD's is."""
    usual = re.compile(r"(id|youtube).?mapping", re.IGNORECASE)
    return next((file for file in tables_in(folder) if usual.search(file.name)), None)


def _caption_files(folder: Path, tables: list[Path]) -> dict[Path, str]:
    for_splits = {file: splits for file in tables if (splits := splits_in_name(file))}
    likely = [file for file in tables if _PUBLISHED.search(file.name.lower())]
    if len(for_splits) > 1 or (for_splits and len(tables) == 1):
        # MSR-VTT's train_val file gives the splits itself, and a lone file has to be split.
        several = len(for_splits) > 1
        return {
            f: named[0] if several and len(named) == 1 else "" for f, named in for_splits.items()
        }
    if len(tables) == 1 or len(likely) == 1:
        return {(likely or tables)[0]: ""}
    if len(tables) == 2 and for_splits:  # As captions.csv beside test.csv.
        return {file: "".join(for_splits.get(file, [])[:1]) for file in tables}
    held = f"It has {', '.join(file.name for file in tables[:10])}" if tables else "It has no table"
    raise UserError(
        f"{folder}: cannot tell which file holds the captions. {held}. Write "
        'captions = "FILE" in a task.toml there.'
    )


def _media(
    folder: Path, suffixes: tuple[str, ...], usual: str, *, anywhere: bool = True
) -> Path | None:
    """Finds the folder with the files of these `suffixes`: `folder` itself, or one subfolder.

    Subfolders with a `usual` name are preferred. Other subfolders count only if `anywhere` is set.
    """
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    if any(path.suffix.lower() in suffixes and not path.is_dir() for path in entries):
        return folder
    inner = [path for path in entries if path.is_dir()]
    likely = [path for path in inner if re.search(usual, path.name.lower())]
    for candidates in (likely, inner if anywhere else []):
        holding = [path for path in candidates if stores.files_in(path, suffixes)]
        if holding:
            return holding[0] if len(holding) == 1 else folder
    return None
