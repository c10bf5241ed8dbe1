"""Finds video files, and extracts the features of a task that has none."""

from collections.abc import Sequence
from pathlib import Path

from casmas_tf.errors import UserError
from casmas_tf.features.extraction import Extracted, cache_folder, extract_features
from casmas_tf.features.stores import FileStore, Store, files_in
from casmas_tf.kinds.captions.data.names import VIDEO_SUFFIXES
from casmas_tf.settings import BackboneSettings


def find_videos(path: Path, flag: str) -> tuple[Path, list[str]]:
    """Returns a folder and its videos' relative paths. `path` is a folder or a single video."""
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return path.parent, [path.name]
    if not (files := files_in(path, VIDEO_SUFFIXES)):
        raise UserError(f"{flag}: {path} holds no video: no {', '.join(VIDEO_SUFFIXES)} file.")
    return path, [file.relative_to(path).as_posix() for file in files]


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
        raise UserError(f"No video could be decoded. {next(iter(result.failed.values()))}")
    return result
