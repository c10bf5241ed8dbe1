"""Chooses the trials that make up the ensemble, within the limits on its size and latency."""

import itertools
from collections.abc import Sequence

from casmas_tf.cells.choice import is_network, linear_member
from casmas_tf.errors import UserError
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.members import Assembled, assemble
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.search.ensembles import ensembles
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import member_of


def require_possible_limits(tasks: Sequence[Task], settings: ModelSearchSettings) -> None:
    """Refuses a `--max_weights` or `--max_latency_ms` that even the linear path cannot meet."""
    for task in tasks if settings.max_weights else ():
        if not task.within(linear_member(), settings.max_weights):
            raise UserError(
                f"--max_weights={settings.max_weights} cannot be met. Even the smallest linear "
                f"model of {task.name} has more."
            )
    limit = settings.max_latency_ms
    least = max(task.with_members([linear_member()]).latency_ms() for task in tasks) if limit else 0
    if least > limit:
        raise UserError(
            f"--max_latency_ms={limit:g} cannot be met. The least that is possible on this machine "
            f"is about {least:.2f} ms, with the linear model alone."
        )


def choose(
    tasks: Sequence[Task],
    shares: Sequence[float],
    trials: Trials,
    settings: ModelSearchSettings,
    targets: Sequence[Task] = (),
) -> list[int]:
    """Returns the numbers of the trials that make up the ensemble.

    Args:
        targets: The tasks of `--transfer_to`, on which it must be fast enough too.
    """
    finished = [one for one in trials.networks if one.record["outcome"] == "finished"]
    usable = [trials.ended[trials.linear], *finished]
    candidates = [
        task.validation.candidates([one.outputs[task.name] for one in usable]) for task in tasks
    ]

    def allowed(places: list[int]) -> bool:
        weights = sum(usable[place].record["weights"] for place in places)
        cells = [usable[place].record["cell"] for place in places[1:]]
        is_diverse = not any(
            tasks[0].validation.are_alike(*two) for two in itertools.combinations(cells, 2)
        )
        return is_diverse and not 0 < settings.max_weights < weights

    for places in ensembles(candidates, shares, allowed):
        numbers = [usable[place].record["number"] for place in places]
        members = [member_of(usable[place].record) for place in places]
        models = itertools.chain(
            (ensemble_of(task, trials, numbers).task for task in tasks),
            (target.with_members(members) for target in targets),
        )
        limit = settings.max_latency_ms
        if not limit or all(model.latency_ms() <= limit for model in models):
            return numbers
    return [trials.linear]


def with_lead(trials: Trials, chosen: Sequence[int]) -> list[int]:
    """Puts the best chosen network first, since it supplies the run's cell.

    If the linear path was chosen alone, the best network of all comes first, to get a weight of 0.
    """
    networks = [one.record for one in trials.networks if one.record["loss"] is not None]
    own = [record for record in networks if record["number"] in chosen] or networks
    lead = [min(own, key=lambda record: record["loss"] or 0.0)["number"]] if own else []
    linear_last = sorted(chosen, key=lambda number: not is_network(trials.ended[number].record))
    return list(dict.fromkeys([*lead, *linear_last]))


def ensemble_of(task: Task, trials: Trials, chosen: Sequence[int]) -> Assembled:
    numbers = with_lead(trials, chosen)
    used = [place for place, number in enumerate(numbers) if number in chosen]
    return assemble(task, [trials.trained(number, task.name) for number in numbers], used)
