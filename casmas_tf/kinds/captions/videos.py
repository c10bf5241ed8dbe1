"""Finds videos and photos, and extracts the features of a task that has none."""

from collections.abc import Sequence
from pathlib import Path

from casmas_tf.errors import UserError
from casmas_tf.kinds.captions.data.names import VIDEO_SUFFIXES, media_in
from casmas_tf.kinds.captions.frames.extraction import Extracted, cache_folder, extract_features
from casmas_tf.kinds.captions.frames.photos import is_photo
from casmas_tf.kinds.captions.frames.stores import FileStore, Store
from casmas_tf.pictures.files import PHOTO_SUFFIXES
from casmas_tf.settings import BackboneSettings


def find_videos(path: Path, flag: str, *, photos_first: bool = False) -> tuple[Path, list[str]]:
    """Returns a folder and the relative paths of its videos, or else of its photos.

    `path` is a folder or a single file.
    """
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return path.parent, [path.name]
    if not (names := media_in(path, photos_first=photos_first)):
        suffixes = ", ".join(VIDEO_SUFFIXES + PHOTO_SUFFIXES)
        raise UserError(f"{flag}: {path} holds no video or photo: no {suffixes} file.")
    return path, names


def cached_features(settings: BackboneSettings, folder: Path, videos: Sequence[str]) -> Store:
    """Extracts features into the cache. Each clip is stored under its video's relative path."""
    output = cache_folder(folder, settings)
    result = require_some_decoded(
        extract_features(folder, {name: name for name in videos}, output, settings)
    )
    store = FileStore(output)
    store.names = [*result.kept, *result.made]
    return store


def require_some_decoded(result: Extracted) -> Extracted:
    if not result.made and not result.kept:
        name, cause = next(iter(result.failed.items()))
        raise UserError(f"No {'photo' if is_photo(name) else 'video'} could be decoded. {cause}")
    return result
