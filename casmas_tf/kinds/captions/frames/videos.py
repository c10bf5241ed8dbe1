"""A video file as JPEG frames. Extraction and the `frames` signature both start from these."""

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra
from casmas_tf.kinds.captions.frames.tone_mapping import HDR_CURVES, to_standard_range

_SHORT_SIDE, _QUALITY = 256, 95


class DamagedVideo(UserError):
    """A file that cannot be decoded."""


class VideoFrames(NamedTuple):
    """JPEG files as bytes, and the second at which each is shown."""

    frames: list[bytes]
    times: list[float]


def read_video(path: str | os.PathLike[str], frames_per_second: float = 2.0) -> VideoFrames:
    """Decodes a video into JPEG frames.

    It takes the first frame of each interval, turns it upright, maps HDR colours to the standard
    range, and shrinks the frame to a short side of 256 pixels.

    Raises:
        UserError: The file cannot be decoded.
    """
    av, read = import_extra("av"), VideoFrames([], [])
    try:
        # Given a name, FFmpeg would take one with a colon for an address.
        with Path(path).open("rb") as file, _opened(av, file) as container:
            due = 0
            for time, frame, aspect in _timed_frames(container):
                if (interval := math.floor(time * frames_per_second + 1e-3)) >= due:
                    due = interval + 1
                    read.frames.append(_jpeg(frame, aspect))
                    read.times.append(round(time, 3))
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DamagedVideo(f"The video {path} cannot be decoded: {cause}.") from None
    if not read.frames:
        raise DamagedVideo(f"The video {path} cannot be decoded: it has no frames.")
    return read


def video_seconds(path: Path) -> float:
    """Returns the video's duration according to its header, or 0 if that is unknown."""
    av = import_extra("av")
    try:
        with path.open("rb") as file, _opened(av, file) as container:
            return max(float(container.duration or 0) / av.time_base, 0.0)
    except (av.FFmpegError, OSError, ValueError):
        return 0.0


def _opened(av: Any, file: Any) -> Any:
    """Opens a video. A playlist that poses as a video cannot open other files or addresses."""
    return av.open(file, "r", metadata_errors="ignore", options={"protocol_whitelist": "none"})


def _timed_frames(container: Any) -> Iterator[tuple[float, Any, float]]:
    if not container.streams.video:
        raise ValueError("it has no video stream")
    stream, first = container.streams.best("video"), None
    rate, aspect = float(stream.average_rate or 25), float(stream.sample_aspect_ratio or 1)
    for number, frame in enumerate(container.decode(stream)):
        time = number / rate if frame.time is None else frame.time
        first = time if first is None else first
        yield time - first, frame, aspect


def _jpeg(frame: Any, aspect: float) -> bytes:
    width, height = frame.width * aspect, frame.height
    scale = min(1.0, _SHORT_SIDE / min(width, height))
    size = {"width": max(1, round(scale * width)), "height": max(1, round(scale * height))}
    if frame.color_trc in HDR_CURVES:
        signal = frame.to_ndarray(**size, interpolation="AREA", format="rgb48le") / 65535
        pixels = to_standard_range(signal, frame.color_trc)
    else:
        pixels = np.asarray(frame.to_image(**size, interpolation="AREA"))
    file = io.BytesIO()
    _upright(import_extra("PIL.Image").fromarray(pixels), frame).save(
        file, "JPEG", quality=_QUALITY
    )
    return file.getvalue()


def _upright(picture: Any, frame: Any) -> Any:
    """Applies the frame's display matrix. A phone uses it to turn a clip, or to mirror a selfie."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    # A stored point (x, y) is shown at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if a * d - b * c < 0:
        picture = picture.transpose(import_extra("PIL.Image").Transpose.FLIP_LEFT_RIGHT)
        a, b = -a, -b
    return picture.rotate(round(-math.degrees(math.atan2(b, a))), expand=True)
