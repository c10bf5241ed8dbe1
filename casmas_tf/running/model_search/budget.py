"""Turns `--minutes` into a plan of trials.

Work is counted in the seconds that `Task.seconds_an_example` estimates, which depend on no
clock. The first trials show how much work this machine does in a second. From that the
run computes once how much work it has time for, and stores it, so that resuming is exact.
"""

import math
from collections.abc import Sequence
from typing import TypedDict

from casmas_tf.cells.choice import linear_member
from casmas_tf.kinds.abilities import ReadsBackbone, SearchesModels
from casmas_tf.kinds.registry import require
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.members import FEWEST_STEPS, epoch_steps
from casmas_tf.runs.records import ModelTrial
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, member_of, with_choices

AT_ONCE = 4
USUAL_EPOCHS = 7.0

_STARTING_SECONDS, _ENDING_SECONDS = 8.0, 22.0
_TRACING_SECONDS = 4.0
_LINEAR_SHARE = 0.7  # On large data, more examples for the linear path pay better than networks.
# Before a final training, trials are cut short so that there is time for so many.
# More and shorter trials would favour the cells that only start quickly, such as the GRU.
_FEWEST_TRIALS, SHORT_EPOCHS = 6, 5
MOST_EQUATIONS = 100
"""The equations of each trial leave 20 MB in XLA's cache, which TensorFlow never empties."""
_FORWARD_SHARE = 0.3  # Answering an example, as a share of training on it.
_LIKE_AN_LSTM = {"units": 64}  # With two nodes, such a network costs as much as the baseline.


class Opening(TypedDict):
    """What is decided before anything is measured.

    Attributes:
        wave: How many networks are under way at once, queued or in training.
        first_work: The work that the first so many may cost, or 0 for no limit.
        epoch_steps, linear_examples, baseline_epochs, baseline_steps: Limits for data that is too
            large for the time. A network's epoch has at most so many steps, the linear path learns
            from at most so many examples, and a baseline has at most so many epochs of so many
            steps. 0 is no limit.
    """

    wave: int
    first_work: float
    epoch_steps: int
    linear_examples: int
    baseline_epochs: int
    baseline_steps: int


class Narrowed(TypedDict):
    """The size at which a model without a linear path meets `--max_latency_ms`."""

    max_weights: int


class Allowance(TypedDict):
    """The `work` that all networks together may cost."""

    work: float


def opening(
    tasks: Sequence[Task],
    usual: MemberSpec,
    settings: ModelSearchSettings,
    lanes: int,
    spent: float = 0.0,
) -> Opening:
    """Plans the start for `lanes` trials at a time.

    Args:
        usual: A network of ordinary cost.
        spent: The seconds that reading the data has taken.
    """
    plan: Opening = {
        "wave": max(AT_ONCE, 2 * lanes),
        "first_work": 0.0,
        "epoch_steps": 0,
        "linear_examples": 0,
        "baseline_epochs": 0,
        "baseline_steps": 0,
    }
    if settings.seconds == math.inf:
        return plan
    fixed = max(spent, _STARTING_SECONDS) + ending_seconds(tasks, usual)
    seconds = max(settings.seconds - fixed, 10.0)
    final = 0.0 if has_linear_path(tasks) else searcher(tasks).final_share
    epochs = SHORT_EPOCHS if final else USUAL_EPOCHS
    fitted = [] if final else tasks
    linear = sum(task.size("train") * task.seconds_an_example(linear_member()) for task in fitted)
    if linear > (most := _LINEAR_SHARE * seconds):
        largest = max(task.size("train") for task in tasks)
        plan["linear_examples"], linear = max(int(largest * most / linear), 1), most

    first_seconds = min(0.55 * seconds, 0.9 * (seconds - linear), (1 - final) * seconds)
    if "backbone" in tasks[0].description and not settings.max_latency_ms:
        share = require(tasks[0].data.kind, ReadsBackbone, "--embeddings").network_share
        # With few rows a network seldom joins the ensemble, and would only slow the fine-tuning.
        has_few_rows = all(task.validation.has_few_rows for task in tasks)
        plan["wave"] = 1 if has_few_rows else max(2, lanes)
        first_seconds = min(first_seconds, share * seconds)
    example = sum(task.seconds_an_example(usual) for task in tasks)
    a_trial = first_seconds * lanes / _FEWEST_TRIALS if final else seconds / 3
    examples = min(a_trial, 0.8 * first_seconds) / epochs / example
    steps = int(examples / int(usual["choices"]["batch_size"]))
    if steps < max(epoch_steps(task, usual) for task in tasks):
        plan["epoch_steps"] = max(steps, 8)
        usual = with_choices(usual, epoch_steps=plan["epoch_steps"])
    plan["first_work"] = max(first_seconds, expected_work(tasks, usual, epochs)) * lanes

    plain: MemberSpec = {
        **usual,
        "cell": "tanh,0:tanh",
        "choices": {**usual["choices"], **_LIKE_AN_LSTM} if final else _LIKE_AN_LSTM,
    }
    epoch = sum(
        (task.size("train") + _FORWARD_SHARE * task.size("validation"))
        * task.seconds_an_example(plain)
        for task in tasks
    )
    if (epochs := seconds * lanes / 8 / epoch) < settings.retrain_epochs:
        plan["baseline_epochs"] = max(int(epochs), 1)
    if epochs < 1:
        whole = max(task.size("train") for task in tasks) / settings.batch_size
        plan["baseline_steps"] = math.ceil(epochs * whole)
    return plan


def searcher(tasks: Sequence[Task]) -> SearchesModels:
    return require(tasks[0].data.kind, SearchesModels, "--space=model")


def has_linear_path(tasks: Sequence[Task]) -> bool:
    return searcher(tasks).has_linear_path


def usual_epochs(member: MemberSpec) -> float:
    return min(USUAL_EPOCHS, int(member["choices"].get("epochs", USUAL_EPOCHS)))


def expected_work(tasks: Sequence[Task], member: MemberSpec, epochs: float) -> float:
    """Returns the work of training a network on each task for so many epochs."""
    work = 0.0
    for task in tasks:
        trained = epoch_steps(task, member) * min(
            int(member["choices"]["batch_size"]), task.size("train")
        )
        answered = min(task.size("validation"), task.validation.most_examples)
        anneals = task.member_class(member).anneals
        scorings = searcher(tasks).answering_cost if anneals else _FORWARD_SHARE * (epochs + 1)
        examples = epochs * trained + scorings * answered
        work += _TRACING_SECONDS + examples * task.seconds_an_example(member)
    return work


def work_of(tasks: Sequence[Task], trial: ModelTrial) -> float:
    """Returns the work of a trial that has ended."""
    epochs = {name: len(training["history"]) for name, training in trial["by_task"].items()}
    return sum(expected_work([task], member_of(trial), epochs.get(task.name, 0)) for task in tasks)


def ending_seconds(tasks: Sequence[Task], usual: MemberSpec) -> float:
    """Estimates the time that it takes to score and export the tasks' ensembles."""
    seconds = 0.0
    for task in tasks:
        answers = searcher(tasks).answering_cost * (task.size("validation") + task.size("test"))
        seconds += _ENDING_SECONDS + answers * task.seconds_an_example(usual)
        if "backbone" in task.description:
            seconds += require(task.data.kind, ReadsBackbone, "--embeddings").frontier_seconds
    return seconds


def within_work(tasks: Sequence[Task], member: MemberSpec, work: float, epochs: int) -> MemberSpec:
    """Limits a network's `epochs`, if they could cost more than `work`."""
    # A network that sees its examples only once or twice would never stop by overfitting.
    seen = USUAL_EPOCHS * int(member["choices"]["batch_size"])
    if any(seen * epoch_steps(task, member) < 2 * task.size("train") for task in tasks):
        work = min(work, expected_work(tasks, member, USUAL_EPOCHS + 0.5))
    most = max(int(_epochs_for(tasks, member, work)), 1)
    is_cut = most < int(member["choices"].get("epochs", epochs))
    return with_choices(member, epochs=most) if is_cut else member


def lengthened(tasks: Sequence[Task], member: MemberSpec, work: float, epochs: int) -> MemberSpec:
    """Returns a trial's network with all `epochs`, or with as many steps as `work` buys."""
    whole = max(task.size("train") for task in tasks) / int(member["choices"]["batch_size"])
    whole = max(whole, FEWEST_STEPS)
    member = with_choices(member, epochs=epochs, epoch_steps=math.ceil(whole))
    if (passes := _epochs_for(tasks, member, work)) >= epochs:
        return member
    epochs = min(max(math.ceil(passes), 2), epochs)
    return with_choices(member, epochs=epochs, epoch_steps=max(int(whole * passes / epochs), 8))


def _epochs_for(tasks: Sequence[Task], member: MemberSpec, work: float) -> float:
    start, first = (expected_work(tasks, member, count) for count in (0, 1))
    return (work - start) / (first - start)
