"""`casmas extract`, and the same for a task that has videos but no features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casmas_tf.errors import UserError
from casmas_tf.features.extraction import Extracted, cache_folder, extract_features, feature_names
from casmas_tf.features.stores import FileStore, Store, files_in
from casmas_tf.files import FORMAT
from casmas_tf.kinds.captions.data.names import VIDEO_SUFFIXES
from casmas_tf.settings import BackboneSettings, ExtractSettings


def run_extract(settings: ExtractSettings) -> dict[str, Any]:
    """Writes frame features. Returns their recipe, and which videos were made, kept or failed."""
    folder, videos = find_videos(Path(settings.videos).expanduser(), "--videos")
    output = Path(settings.output).expanduser()
    result = _checked(extract_features(folder, feature_names(videos), output, settings))
    return {"format": FORMAT, "command": "extract", "output": str(output), **vars(result)}


def find_videos(path: Path, flag: str) -> tuple[Path, list[str]]:
    """A folder, and the paths in it of its videos or of the one that is named."""
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return path.parent, [path.name]
    if not (files := files_in(path, VIDEO_SUFFIXES)):
        raise UserError(f"{flag}: {path} holds no video: no {', '.join(VIDEO_SUFFIXES)} file.")
    return path, [file.relative_to(path).as_posix() for file in files]


def cached_features(settings: BackboneSettings, folder: Path, videos: Sequence[str]) -> Store:
    """The store knows a clip by its video's whole name."""
    output = cache_folder(folder, settings)
    result = _checked(extract_features(folder, {name: name for name in videos}, output, settings))
    store = FileStore(output)
    store.names = [*result.kept, *result.made]
    return store


def _checked(result: Extracted) -> Extracted:
    if not result.made and not result.kept:
        raise UserError(f"No video could be decoded. {next(iter(result.failed.values()))}")
    return result
