"""Exports the ensembles of a continual run as one model."""

import itertools
from collections.abc import Callable

from casmas_tf.backbone.tuning import share_layers
from casmas_tf.export import joint, saved_models
from casmas_tf.export.cards import ALL_TASKS, TASKS
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.tuned import TunedMember
from casmas_tf.running import outputs
from casmas_tf.running.task_building import load_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import JointExport
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import ContinualSettings
from casmas_tf.tracing import functions_shared


@functions_shared()
def export_jointly(
    memory: StoredModel, settings: ContinualSettings, folder: RunFolder
) -> JointExport:
    """The tasks keep the order in which they were first learned, and with it their signatures."""
    names = dict.fromkeys(
        step["task"] for step in memory.steps if memory.tasks[step["task"]].members
    )
    tasks = [load_model(memory, name, settings) for name in names]
    for parts in {task.description["kind"]: task.parts for task in tasks}.values():
        parts.share_equal_weights([task for task in tasks if task.parts is parts])
    share_layers(
        [one.layers for task in tasks for one in task.used if isinstance(one, TunedMember)]
    )
    servables = {task.name: task.servable() for task in tasks}
    signatures, servable = joint.signature_names(servables), joint.joint_servable(servables)

    facts = {t.name: {**outputs.card_facts(t), "signature": signatures[t.name]} for t in tasks}
    required = itertools.chain(*(task.description.get("requires", ()) for task in tasks))
    card = {
        "kind": TASKS,
        "task": ALL_TASKS,
        "synthetic": any(task.description["synthetic"] for task in tasks),
        "cell": "",
        "units": 0,
        "digest": outputs.digest_of(servable, [[t.description, t.specs] for t in tasks]),
        "requires": sorted(set(required)),
        "tasks": facts,
    }
    strings: dict[str, Callable[[int], bytes]] = {}
    for task in tasks:
        strings |= kind_named(task.description["kind"]).string_samples
        same = [name for name in names if signatures[name] == signatures[task.name]]
        strings[f"{signatures[task.name]}/task"] = _in_turn(same)
    path = folder.model_export(ALL_TASKS)
    saved_models.save(servable, path, card, strings)
    return {"path": path.relative_to(folder.path).as_posix(), "weights": servable.weight_count}


def _in_turn(names: list[str]) -> Callable[[int], bytes]:
    return lambda position: names[position % len(names)].encode()
