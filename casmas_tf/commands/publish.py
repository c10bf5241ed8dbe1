"""`casmas publish`."""

from typing import Any

from casmas_tf.files import FORMAT, absolute
from casmas_tf.products.publishing import publish
from casmas_tf.settings import PublishSettings


def run_publish(settings: PublishSettings) -> dict[str, Any]:
    """Adds each changed model to a folder for TF Serving, as a new version.

    Returns:
        The `models` by name, each with its `version` and whether it has `changed`, and under
        `without_padding` the folder's models that must be served without batching.

    Raises:
        UserError: A model is missing or damaged, has other inputs than its served version, or
            may hold words of single training rows.
    """
    folder = str(absolute(settings.serving_dir))
    return {"format": FORMAT, "command": "publish", "serving_dir": folder, **publish(settings)}
