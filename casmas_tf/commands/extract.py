"""`casmas extract`."""

from pathlib import Path
from typing import Any

from casmas_tf.files import FORMAT
from casmas_tf.kinds.captions.frames.extraction import extract_features, feature_names
from casmas_tf.kinds.captions.videos import find_videos, require_some_decoded
from casmas_tf.settings import ExtractSettings


def run_extract(settings: ExtractSettings) -> dict[str, Any]:
    """Turns video files into frame features. A repeated call skips the finished videos.

    Returns:
        The features' `recipe`, and the videos that were newly `made`, already `kept`, or `failed`.

    Raises:
        UserError: There is no video that can be decoded, or a backbone cannot be loaded.
    """
    folder, videos = find_videos(Path(settings.videos).expanduser(), "--videos")
    output = Path(settings.output).expanduser()
    result = require_some_decoded(extract_features(folder, feature_names(videos), output, settings))
    return {"format": FORMAT, "command": "extract", "output": str(output), **vars(result)}
