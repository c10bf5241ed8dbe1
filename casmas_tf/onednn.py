"""The switch of oneDNN, the library in which TensorFlow runs matrix products on a CPU."""

import os
import sys


def turn_off_onednn() -> None:
    """Saves memory where batches vary in shape: oneDNN keeps code for each, 0.5 GB and more.

    This has no effect once TensorFlow is imported, or if the user has set the variable.
    """
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
