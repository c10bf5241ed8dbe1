"""A photo as a clip of one frame."""

import io
from pathlib import Path

from casmas_tf.extras import import_extra
from casmas_tf.kinds.captions.frames.videos import DamagedVideo, VideoFrames, read_video
from casmas_tf.pictures.files import PHOTO_SUFFIXES, DamagedPicture, jpeg_or_png

_THUMBNAIL = (240, 240)


def is_photo(name: str | Path) -> bool:
    return Path(name).suffix.lower() in PHOTO_SUFFIXES


def read_clip(path: Path, frames_per_second: float) -> VideoFrames:
    """Reads a video or a photo. Raises `DamagedVideo` for either, if it cannot be decoded."""
    return (
        VideoFrames([read_photo(path)], [0.0])
        if is_photo(path)
        else read_video(path, frames_per_second)
    )


def read_photo(path: Path) -> bytes:
    try:
        return jpeg_or_png(path.read_bytes)
    except DamagedPicture as cause:
        raise DamagedVideo(f"The photo {path} cannot be decoded: {cause}.") from None


def thumbnail(content: bytes) -> bytes:
    """Returns a small upright JPEG."""
    with import_extra("PIL.Image").open(io.BytesIO(content)) as photo:
        small = import_extra("PIL.ImageOps").exif_transpose(photo).convert("RGB")
    small.thumbnail(_THUMBNAIL)
    small.save(file := io.BytesIO(), "JPEG", exif=b"")
    return file.getvalue()
