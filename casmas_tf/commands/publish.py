"""`casmas publish`."""

from typing import Any

from casmas_tf.files import FORMAT, absolute
from casmas_tf.pipeline.publishing import publish
from casmas_tf.settings import PublishSettings


def run_publish(settings: PublishSettings) -> dict[str, Any]:
    """Adds each changed model to a folder for TF Serving, as a new version.

    Returns:
        The `models` by name, each with its `version` and whether it has `changed`.

    Raises:
        UserError: A model is missing or damaged, or has other inputs than its served version.
    """
    folder = str(absolute(settings.serving_dir))
    return {
        "format": FORMAT,
        "command": "publish",
        "serving_dir": folder,
        "models": publish(settings),
    }
