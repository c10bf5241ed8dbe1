"""`run.json`: what makes a run the run that it is, so that only the same command resumes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from casmas_tf.errors import UserError
from casmas_tf.files import read_record
from casmas_tf.runs.migrations import upgraded_inputs, upgraded_settings
from casmas_tf.settings import RunSettings, flag_text
from casmas_tf.settings.runs import SETTINGS_OF_COMMAND


class Identity(TypedDict):
    """Everything that a run's result depends on.

    Attributes:
        settings: The values of the defining settings.
        data: The fingerprint of each task's examples.
        inputs: The fingerprint of what other flags point to, under each flag's name.
        threads: The number of CPU threads that the run began with.
        plan: Which search the settings amount to, and its budget, in words.
    """

    command: str
    settings: dict[str, Any]
    data: dict[str, str]
    inputs: dict[str, str]
    threads: NotRequired[int]
    plan: NotRequired[dict[str, str]]


def identity_of(
    command: str, settings: RunSettings, data: Mapping[str, str], inputs: Mapping[str, str]
) -> Identity:
    values = json.loads(json.dumps(settings.defining_values()))
    return {"command": command, "settings": values, "data": dict(data), "inputs": dict(inputs)}


def read_identity(path: Path) -> Identity:
    """Reads `run.json`.

    Raises:
        UserError: A later version of casmas made the run, with a command or a setting that this
            version does not have.
    """
    stored = read_record(path, Identity)
    if known := SETTINGS_OF_COMMAND.get(stored["command"]):
        unknown = [f"--{name}" for name in stored["settings"] if not hasattr(known, name)]
    else:
        unknown = [f"'casmas {stored['command']}'"]
    if unknown:
        raise UserError(
            f"The run in {path.parent} was made with {' and '.join(unknown)}, which this version "
            "of casmas does not know. Upgrade casmas."
        )
    settings = upgraded_settings(stored["settings"], stored["command"])
    return {**stored, "settings": settings, "inputs": upgraded_inputs(stored["inputs"])}


def differences(stored: Identity, wanted: Identity) -> list[str]:
    """Returns a clause for each way in which the stored run is not the wanted one."""
    if stored["command"] != wanted["command"]:
        return [f"it was made by 'casmas {stored['command']}'"]
    found = [
        f"it has {flag_text(name, old)}, not {flag_text(name, wanted['settings'].get(name))}"
        for name, old in stored["settings"].items()
        if old != wanted["settings"].get(name)
    ]
    found += [
        f"its --{name} was another"
        for name in {**stored["inputs"], **wanted["inputs"]}
        if stored["inputs"].get(name) != wanted["inputs"].get(name)
    ]
    if list(stored["data"]) != list(wanted["data"]):
        found.append(f"its --tasks are {','.join(stored['data'])}, not {','.join(wanted['data'])}")
    elif not found:
        changed = [name for name, old in stored["data"].items() if old != wanted["data"][name]]
        found += [f"the examples of {name} have changed since it began" for name in changed]
    return found
