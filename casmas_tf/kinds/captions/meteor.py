"""METEOR, through the Java program that pycocoevalcap ships."""

import atexit
import contextlib
import functools
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping
from typing import Any

from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra

REMEDY = "Install Java 8 or later, such as Debian's default-jre-headless, and put it on PATH."
_JAVA_OPTIONS = (
    "-Xmx2G",
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
)
_METEOR_OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")

_log = logging.getLogger(__name__)


def coco_module(score: str) -> Any:
    """Returns pycocoevalcap's module for a score, such as "cider"."""
    return import_extra(f"pycocoevalcap.{score}.{score}", "captioning")


def meteor(references: Mapping[int, list[str]], captions: Mapping[int, list[str]]) -> float | None:
    """Returns METEOR on a scale of 1, or None without Java.

    No text may hold a line break or a '|'.
    """
    if (scorer := _scorer()) is None:
        return None
    if (score := _ask(scorer, references, captions)) is None:
        _scorer.cache_clear()
        raise UserError(
            "METEOR's Java process has ended, perhaps for lack of memory: it takes up to 2 GB. "
            "Give the command again."
        )
    return score


@functools.cache
def _scorer() -> Any:
    """One process serves all calls, since it takes seconds to start."""
    coco = coco_module("meteor")

    class Meteor(coco.Meteor):  # type: ignore[name-defined]
        """Runs Java in English and UTF-8. Under a locale with a decimal comma, METEOR fails."""

        def __init__(self) -> None:
            self.lock = threading.Lock()
            self.meteor_p = subprocess.Popen(
                ["java", *_JAVA_OPTIONS, "-jar", coco.METEOR_JAR, *_METEOR_OPTIONS],
                cwd=os.path.dirname(coco.__file__),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    # macOS has a `java` that only offers to install one, so it has to be tried.
    with contextlib.suppress(OSError):
        if shutil.which("java") and _ask(scorer := Meteor(), {0: ["a"]}, {0: ["a"]}) is not None:
            atexit.register(scorer.meteor_p.kill)
            return scorer
    _log.warning("METEOR is unavailable, because Java does not run here. %s", REMEDY)
    return None


def _ask(
    scorer: Any, references: Mapping[int, list[str]], captions: Mapping[int, list[str]]
) -> float | None:
    try:
        return float(scorer.compute_score(references, captions)[0])
    except (OSError, ValueError):
        with contextlib.suppress(OSError):
            scorer.meteor_p.stdin.close()
        return None
    finally:
        # A failure or Ctrl-C leaves the lock held, and the scorer's __del__ would wait for it.
        if scorer.lock.locked():
            scorer.lock.release()
