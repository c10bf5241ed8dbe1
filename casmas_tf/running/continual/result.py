"""Turns the records of the steps into the result of a continual run."""

import statistics
from collections.abc import Mapping, Sequence

from casmas_tf.kinds.registry import metric_named
from casmas_tf.metrics.transfer import backward_transfer, final_score
from casmas_tf.runs.records import ContinualResult, ContinualTask, Step, TaskOutputs
from casmas_tf.runs.stored_model import StoredModel, owner_of


def ensemble_sizes(memory: StoredModel, name: str) -> TaskOutputs:
    """An array counts for the task that taught it, or else for the first task that reads it."""

    def is_own(stored: str) -> bool:
        readers = [other for other in memory.tasks if stored in memory.arrays_of(other).values()]
        owner = owner_of(stored)
        return name == (owner if owner in readers else readers[0])

    sizes = memory.weights_read(name)
    own = sum(size for stored, size in sizes.items() if is_own(stored))
    reused = sum(sizes.values()) - own
    return {"stored_weights": own, "reused_weights": reused, "reads": memory.tasks_read_by(name)}


def summarize(steps: Sequence[Step], outputs: Mapping[str, TaskOutputs]) -> ContinualResult:
    """Returns the run's result. `outputs` has the tasks in the order in which they were learned."""
    matrix = [
        {name: own["test"][own["metric"]] if own else None for name, own in step["scores"].items()}
        for step in steps
    ]
    learned_in = {step["task"]: index for index, step in enumerate(steps)}
    tasks: dict[str, ContinualTask] = {}
    for name, own in outputs.items():
        step = steps[learned_in[name]]
        scored = [(index, s) for index, one in enumerate(steps) if (s := one["scores"].get(name))]
        scored_in, scores = scored[-1]
        tasks[name] = {
            "cell": step["cell"],
            "units": step["units"],
            "new_units": step["new_units"],
            "offered_units": step["offered_units"],
            "learned_in_step": learned_in[name] + 1,
            "scored_in_step": scored_in + 1,
            "rescored": scored_in == len(steps) - 1,
            **scores,
            **own,
            **step["training"],
        }
        for since in steps[learned_in[name] :]:
            if members := since.get("retrained", {}).get(name):
                tasks[name]["cell"], tasks[name]["members"] = members[0]["cell"], members
        if "alone" in step and (score := matrix[learned_in[name]][name]) is not None:
            gain = metric_named(scores["metric"]).gain(score, over=step["alone"])
            tasks[name]["forward_transfer"] = gain
    metrics = {name: metric_named(task["metric"]) for name, task in tasks.items()}
    result: ContinualResult = {
        "command": "continual",
        "method": steps[-1]["method"],
        "tasks": tasks,
        "steps": matrix,
        "final_score": final_score(matrix, metrics),
        "backward_transfer": backward_transfer(matrix, learned_in, metrics),
        "step_details": list(steps),
    }
    later = [task for task in tasks.values() if task["learned_in_step"] > 1]
    if gains := [task["forward_transfer"] for task in later if "forward_transfer" in task]:
        result["forward_transfer"] = statistics.fmean(gains)
    return result
