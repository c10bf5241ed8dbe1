"""Finds, checks and reads the picture that a row names."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_READ_BY_EXPORTS = ("JPEG", "MPO", "PNG")  # Many phones write MPO, which begins with a JPEG.
_FOLDERS = ("images", "pictures", "photos")


class DamagedPicture(UserError):
    """Its message is the cause alone."""


def jpeg_or_png(read: Callable[[], bytes]) -> bytes:
    """Returns a JPEG or PNG file as it is, once it has been checked, and any other as a PNG."""
    import tensorflow as tf

    image = import_extra("PIL.Image")
    try:
        with image.open(io.BytesIO(content := read())) as photo:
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
    except (OSError, ValueError, zipfile.BadZipFile, image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise DamagedPicture(cause)


class Picture(str):
    """A hash of a picture's content, so that a row stays the same when its files move.

    Attributes:
        name: What the row has called it.
        content: Reads it again, as a JPEG or PNG file.
    """

    name: str
    content: Callable[[], bytes]

    @classmethod
    def of(cls, name: str, file: Path | zipfile.Path) -> Self:
        content = functools.partial(jpeg_or_png, file.read_bytes)
        picture = cls(hashlib.sha256(content()).hexdigest()[:32])
        picture.name, picture.content = name, content
        return picture


class Pictures:
    """Those that the rows of one sheet name, with or without their suffixes.

    They lie beside the sheet, or in a folder or zip file there. For train_questions.json that is
    train_images, train or images.
    """

    def __init__(self, sheet: Path) -> None:
        first = sheet.name.partition(".")[0].removesuffix("_questions")
        names = [*(f"{first}_{name}" for name in _FOLDERS), first, *_FOLDERS]
        places = (sheet.parent / f"{name}{suffix}" for name in names for suffix in ("", ".zip"))
        self.places = [
            sheet.parent,
            *(one for one in places if one.is_dir() or zipfile.is_zipfile(one)),
        ]
        self._found = dict[str, Picture]()

    @functools.cached_property
    def _roots(self) -> list[Path | zipfile.Path]:
        return [place if place.is_dir() else zipfile.Path(place) for place in self.places]

    def named(self, name: str, place: str) -> Picture:
        """`place` says where the name stands, for an error."""
        if name not in self._found:
            files = (root / (name + end) for root in self._roots for end in ("", *PHOTO_SUFFIXES))
            try:
                if not name or not (file := next((one for one in files if one.is_file()), None)):
                    searched = ", ".join(map(str, self.places))
                    raise UserError(f"{place}: there is no picture {name!r} in {searched}.")
                self._found[name] = Picture.of(name, file)
            except (DamagedPicture, OSError) as cause:
                raise UserError(f"{place}: the picture {name!r} cannot be read: {cause}.") from None
        return self._found[name]
