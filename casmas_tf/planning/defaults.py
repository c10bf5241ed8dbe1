"""Fills in the settings that the caller has left out."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from casmas_tf.files import read_record
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.identity import Identity
from casmas_tf.runs.migrations import values_to_resume
from casmas_tf.settings import RunSettings, Settings
from casmas_tf.settings.model import AUTO, LEARNED

_SomeSettings = TypeVar("_SomeSettings", bound=Settings)
_SomeRun = TypeVar("_SomeRun", bound=RunSettings)


def with_defaults(settings: _SomeSettings, defaults: Mapping[str, Any]) -> _SomeSettings:
    """Returns the settings with these values, except for the settings that were given."""
    missing = {name: value for name, value in defaults.items() if not settings.was_given(name)}
    return dataclasses.replace(settings, **missing)


def as_begun(settings: _SomeRun) -> _SomeRun:
    """Returns the settings that continue the run in `--run_dir` as it began, if there is one."""
    path = RunFolder(settings.run_dir).identity
    if not os.path.isfile(path):
        return settings
    stored = read_record(path, Identity)["settings"]
    settings = with_defaults(settings, values_to_resume(stored, settings.flag_names()))
    began_with = stored.get("embeddings", LEARNED)
    if settings.embeddings in (AUTO, began_with.partition("@")[0]):
        settings = dataclasses.replace(settings, embeddings=began_with)
    if "keep_rare_words" not in stored and settings.keep_rare_words:
        # The earlier release kept rare words unasked, even if the run's flagfile now has the flag.
        settings = settings.as_not_given("keep_rare_words")
    # Its flags have been accepted once, perhaps by a release that refused fewer.
    return settings.as_replay()
