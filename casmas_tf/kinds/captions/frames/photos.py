"""A photo as a clip of one frame."""

import io
from pathlib import Path

from casmas_tf.extras import import_extra
from casmas_tf.kinds.captions.frames.videos import DamagedVideo, VideoFrames, read_video

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_READ_BY_EXPORTS = ("JPEG", "MPO", "PNG")  # Many phones write MPO, which begins with a JPEG.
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
    """Returns a JPEG or PNG file as it is, once it has been checked, and any other as a PNG."""
    import tensorflow as tf

    image = import_extra("PIL.Image")
    try:
        content = path.read_bytes()
        with image.open(io.BytesIO(content)) as photo:
            if photo.format not in _READ_BY_EXPORTS:
                upright = import_extra("PIL.ImageOps").exif_transpose(photo)
                upright.convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=1)
                return file.getvalue()
        tf.io.decode_jpeg(content, channels=3)
        return content
    except image.UnidentifiedImageError:
        cause = "it is not an image file"
    except tf.errors.InvalidArgumentError:
        cause = "it is cut off or corrupt"
    except (OSError, ValueError, image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise DamagedVideo(f"The photo {path} cannot be decoded: {cause}.")


def thumbnail(content: bytes) -> bytes:
    """Returns a small upright JPEG."""
    with import_extra("PIL.Image").open(io.BytesIO(content)) as photo:
        small = import_extra("PIL.ImageOps").exif_transpose(photo).convert("RGB")
    small.thumbnail(_THUMBNAIL)
    small.save(file := io.BytesIO(), "JPEG", exif=b"")
    return file.getvalue()
