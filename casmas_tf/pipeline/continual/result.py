"""From the record of each step to the result of a continual run.

A step's record holds the `task` that it learned, its `method`, the task's `cell`, `units` and
`new_units`, the `offered_units`, the records of the `search` and the `training`, and the `scores`
of every task so far. Those of a task without data are None.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from casmas_tf.metrics.transfer import backward_transfer, final_score

Record = Mapping[str, Any]

_TRAINING = ("best_epoch", "skipped_steps", "history")


def first_step_of(result: Record, units: int) -> dict[str, Any]:
    """The result of `search` or `train` as the record of a step."""
    ((name, task),) = result["tasks"].items()
    not_scores = ("cell", "weights", "exports", "trainings", "comparison", "samples", *_TRAINING)
    return {
        "task": name,
        "method": result["method"],
        "cell": task["cell"],
        **dict.fromkeys(("units", "new_units", "offered_units"), units),
        "search": result.get("search"),
        "training": {key: task[key] for key in _TRAINING},
        "rescore_cell": "own",
        "scores": {name: {key: value for key, value in task.items() if key not in not_scores}},
    }


def summarize(steps: Sequence[Record], sizes: Mapping[str, Record]) -> dict[str, Any]:
    """The result. `sizes` holds what each task stores and exports, in the order last learned."""
    matrix = [
        {
            name: scores and scores["test"][scores["metric"]]
            for name, scores in step["scores"].items()
        }
        for step in steps
    ]
    learned_in = {step["task"]: index for index, step in enumerate(steps)}
    tasks = {}
    for name, size in sizes.items():
        step = steps[learned_in[name]]
        scored_in = max(index for index, row in enumerate(matrix) if row.get(name) is not None)
        tasks[name] = {
            **{key: step[key] for key in ("cell", "units", "new_units", "offered_units")},
            "learned_in_step": learned_in[name] + 1,
            "scored_in_step": scored_in + 1,
            "rescored": scored_in == len(steps) - 1,
            **steps[scored_in]["scores"][name],
            **size,
            **step["training"],
        }
    return {
        "method": steps[-1]["method"],
        "tasks": tasks,
        "steps": matrix,
        "final_score": final_score(matrix),
        "backward_transfer": backward_transfer(matrix, learned_in),
        "step_details": list(steps),
    }
