"""Brings what an earlier release stored up to date, as it is read. The files stay unchanged."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import Any

from casmas_tf.settings import flag_text
from casmas_tf.settings.runs import SETTINGS_OF_COMMAND

EARLIER_VALUES: dict[str, Any] = {
    "encoding": "cp1252",
    "tokenizer": 1,
    "space": "cell",
    "calibrate": False,
    "label_separator": "",
    "data_version": 1,
    "keep_rare_words": True,
}
"""For a setting that is newer than a stored run, the value that does what the run did.

A setting that is not listed counts as having had its default.
"""


def upgraded(content: Any) -> Any:
    """Returns stored JSON content in today's form.

    Version 0.1.0 stored scores without their `kind`. It had two kinds, and only captions were
    scored by CIDEr.

    >>> upgraded({"tasks": {"a": {"metric": "cider", "majority": {}}}})["tasks"]["a"]["kind"]
    'captions'
    """
    if isinstance(content, list) and content and isinstance(content[0], dict):
        return list(map(upgraded, content))
    if not isinstance(content, dict):
        return content
    if isinstance(content.get("metric"), str) and isinstance(content.get("majority"), dict):
        return {"kind": "captions" if content["metric"] == "cider" else "pairs", **content}
    return {key: upgraded(value) for key, value in content.items()}


def upgraded_description(stored: Any) -> Any:
    """Returns a model's description, or its export's card, with the fields that are newer than it.

    >>> upgraded_description({"splitting": {}, "tokenizer": 2})["splitting"]
    {'data_version': 1}
    """
    if "tasks" in stored:  # The card of a model of several tasks.
        tasks = {name: upgraded_description(task) for name, task in stored["tasks"].items()}
        return {**stored, "tasks": tasks}
    if not isinstance(stored.get("splitting"), dict):  # The card of a cell.
        return stored
    earlier = {name: EARLIER_VALUES[name] for name in ("encoding", "tokenizer")}
    earlier |= {"rare_words": EARLIER_VALUES["keep_rare_words"], "rare_words_wanted": False}
    if "class_weights" in stored:
        weights = zip(stored["classes"], stored["class_weights"], strict=False)
        earlier["weighting"] = [f"{name}:{weight}" for name, weight in weights]
    splitting = {"data_version": EARLIER_VALUES["data_version"], **stored["splitting"]}
    return {**earlier, **stored, "splitting": splitting}


def upgraded_settings(stored: Mapping[str, Any], command: str) -> dict[str, Any]:
    """Returns the settings of a `run.json` in today's form.

    A model search of version 0.2.0 stored its default budget of four minutes as 0.

    >>> upgraded_settings({"space": "model", "minutes": 0.0, "trials": 0}, "search")["minutes"]
    4.0
    """
    flags = SETTINGS_OF_COMMAND[command].flag_names()
    settings = {name: value for name, value in EARLIER_VALUES.items() if name in flags} | {**stored}
    has_budget = settings.get("minutes") or settings.get("trials")
    if command == "search" and settings["space"] == "model" and not has_budget:
        settings["minutes"] = 4.0
    return settings


def upgraded_inputs(stored: Mapping[str, str]) -> dict[str, str]:
    """Returns the fingerprints of a `run.json` under the flags' present names."""
    return {name.replace("extra_pairs", "unlabelled_texts"): hash for name, hash in stored.items()}


def values_to_resume(stored: Mapping[str, Any], flags: Collection[str]) -> dict[str, Any]:
    """Returns the defaults under which the command that began a stored run means that run."""
    values = {name: value for name, value in EARLIER_VALUES.items() if name not in stored}
    values["keep_rows"] = stored.get("keep_rows", 0)  # Its default was once 20.
    # A kind that now has a model space once fell back to the cell search, without being told to.
    if stored.get("space") == "cell":
        values |= {"space": "cell", "pinned": stored.get("pinned", ())}
    return {name: value for name, value in values.items() if name in flags}


def upgraded_flags(lines: list[str]) -> list[str]:
    """Makes an earlier release's `settings.flags`, zoo recipe or `best.flags` replay.

    The first two replay on their own splits. All three may hold flags that their run did not use.

    >>> upgraded_flags(["# format 1. casmas train", "--units=8", "--seed=0"])[3:]
    ['--data_version=1', '--allow_unused=units,data_version']
    """
    heading = re.match(r"# format 1\. (Replay: |Use: )?casmas (\w+)", lines[0])
    if not heading or not (settings := SETTINGS_OF_COMMAND.get(heading[2])):
        return lines
    names = {_flag_name(line) for line in lines}
    if "data_version" not in names and heading[1] != "Use: ":
        lines = [*lines, "--data_version=1"]
    if "allow_unused" in names:
        return lines
    defaults = {flag_text(field.name, field.default) for field in dataclasses.fields(settings)}
    changed = [_flag_name(line) for line in lines if line.startswith("--") and line not in defaults]
    return [*lines, flag_text("allow_unused", changed)]


def _flag_name(line: str) -> str:
    return line.removeprefix("--").partition("=")[0]
