"""Chooses the trials that make up the ensemble, within the limits on its size and latency."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from casmas_tf.cells.choice import is_network
from casmas_tf.errors import UserError
from casmas_tf.metrics.metric import mean_metric
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.blends import foundation_of
from casmas_tf.running.model_search.budget import has_linear_path
from casmas_tf.running.model_search.members import Assembled, assemble
from casmas_tf.running.model_search.trials import Trial, Trials, weights_of
from casmas_tf.runs.records import FINAL
from casmas_tf.search.ensembles import LEAST_EVIDENCE, ensembles, evidence
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import member_of

# What a member must gain on the validation split to be exported, as a log-likelihood ratio. Unlike
# a network's, its training was not chosen on that split, so there is less luck to allow for.
_PRICE_OF_A_HEAD, _PRICE_OF_A_SLICE = 0.25, 1.0
_PRICE_OF_A_SECOND_PASS = 6.0  # Running the encoder's layers twice nearly doubles the latency.
# With few rows, luck decides more of a network's gain, and it does not learn the validation rows.
_PRICE_OF_NETWORKS_ON_FEW_ROWS = 3 * LEAST_EVIDENCE
_MOST_SLICES = 2
_NEAR_MISS, _FURTHER_TIMINGS = 1.5, 4


class Option(NamedTuple):
    """An ensemble that could be exported.

    Attributes:
        numbers: Those of its trials.
        merit: Its log-likelihood on the validation split, less the price of its members.
    """

    numbers: list[int]
    merit: float


def require_possible_limits(tasks: Sequence[Task], settings: ModelSearchSettings) -> None:
    """Refuses a `--max_weights` or `--max_latency_ms` that the tasks' first member cannot meet."""
    name = "network" if is_network(tasks[0].specs[0]) else "linear model"
    for task in tasks if settings.max_weights else ():
        if not task.within(task.specs[0], settings.max_weights):
            raise UserError(
                f"--max_weights={settings.max_weights} cannot be met. Even the smallest {name} of "
                f"{task.name} has more."
            )
    if settings.max_latency_ms and has_linear_path(tasks):  # Its size hardly slows a linear model.
        latency = _first_members(tasks, settings.max_weights, Task.latency_ms)
        if latency > settings.max_latency_ms:
            raise _too_slow(settings, latency, name)


def weights_for_latency(tasks: Sequence[Task], settings: ModelSearchSettings) -> int:
    """Halves the tasks' first network until it meets `--max_latency_ms`, and returns its limit."""
    most, least = settings.max_weights, math.inf
    while not most or all(task.within(task.specs[0], most) for task in tasks):
        least = min(least, _first_members(tasks, most, Task.latency_ms))
        if least <= settings.max_latency_ms:
            return most
        most = int(_first_members(tasks, most, lambda model: model.weight_count)) // 2
    raise _too_slow(settings, least, "network")


def _first_members(tasks: Sequence[Task], max_weights: int, cost: Callable[[Task], float]) -> float:
    """Returns the greatest cost of a task's first member, within any limit on its weights."""
    specs = ((max_weights and t.within(t.specs[0], max_weights)) or t.specs[0] for t in tasks)
    return max(cost(task.with_members([spec])) for task, spec in zip(tasks, specs, strict=True))


def _too_slow(settings: ModelSearchSettings, least: float, name: str) -> UserError:
    return UserError(
        f"--max_latency_ms={settings.max_latency_ms:g} cannot be met. The least that is possible "
        f"on this machine is about {least:.2f} ms, with the {name} alone."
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
    if not trials.has_linear_path:
        return _best_finalists(tasks, trials, settings)
    limit, too_slow = settings.max_latency_ms, list[set[int]]()
    for numbers, _ in options(tasks, shares, trials, settings.max_weights):
        if any(slow <= set(numbers) for slow in too_slow):
            continue
        members = [member_of(trials.ended[number].record) for number in numbers]
        models = itertools.chain(
            (ensemble_of(task, trials, numbers).task for task in tasks),
            (target.with_members(members) for target in targets),
        )
        if not limit or all(_is_fast_enough(model, limit) for model in models):
            return numbers
        too_slow.append(set(numbers))
    return [trials.linear]


def _best_finalists(
    tasks: Sequence[Task], trials: Trials, settings: ModelSearchSettings
) -> list[int]:
    """Takes the finalist with the best score, and each other one that lowers the loss."""
    ranked, metric = ranked_networks(trials), mean_metric([task.metric for task in tasks])
    # The best of many short trainings would have had more luck than the baselines.
    finals = [one for one in ranked if one.record["origin"] == FINAL] or ranked[:1]
    chosen = [max(finals, key=lambda one: metric.oriented(one.record["score"]))]

    def loss(members: Sequence[Trial]) -> float:
        each = (t.validation.candidates([one.outputs[t.name] for one in members]) for t in tasks)
        return math.prod(candidates.blend(range(len(members))).loss for candidates in each)

    def is_allowed(members: Sequence[Trial]) -> bool:
        cells = itertools.combinations([one.record["cell"] for one in members], 2)
        numbers, limit = [one.record["number"] for one in members], settings.max_latency_ms
        models = (ensemble_of(task, trials, numbers).task for task in tasks if limit)
        return (
            all(tasks[0].validation.go_together(*two) for two in cells)
            and not 0 < settings.max_weights < weights_of(members)
            and all(_is_fast_enough(model, limit) for model in models)
        )

    for other in (one for one in finals if one is not chosen[0]):
        if is_allowed([*chosen, other]) and loss([*chosen, other]) < loss(chosen):
            chosen.append(other)
    return [one.record["number"] for one in chosen]


def ranked_networks(trials: Trials) -> list[Trial]:
    """Returns those with a result, best first. Every one has been within the limits."""
    if scored := [one for one in trials.networks if one.record["loss"] is not None]:
        return sorted(scored, key=lambda one: one.record["loss"] or 0.0)
    outcomes = sorted({one.record["outcome"] for one in trials.networks})
    raise UserError(
        f"No network has a result: {' or '.join(outcomes) or 'there was no time'}. Raise the "
        "limits or --minutes, or lower --learning_rate."
    )


def _is_fast_enough(model: Task, limit: float) -> bool:
    """A near miss is timed again, because other work on the machine only ever adds time."""
    first = model.latency_ms()
    again = range(_FURTHER_TIMINGS if first <= _NEAR_MISS * limit else 0)
    return first <= limit or any(model.latency_ms() <= limit for _ in again)


def options(
    tasks: Sequence[Task], shares: Sequence[float], trials: Trials, max_weights: int = 0
) -> list[Option]:
    """Returns the ensembles that are worth exporting, best first.

    Each has a foundation, which is the linear path and any members on the pretrained encoder, and
    those networks that add enough to it.
    """
    finished = [one for one in trials.networks if one.record["outcome"] == "finished"]
    found, has_few_rows = list[Option](), all(task.validation.has_few_rows for task in tasks)
    networks_price = _PRICE_OF_NETWORKS_ON_FEW_ROWS if has_few_rows else LEAST_EVIDENCE
    for base, price in _foundations(trials):
        if 0 < max_weights < weights_of(base):
            continue
        blends = [
            foundation_of(task.validation, [one.held_out(task.name) for one in base])
            for task in tasks
        ]
        candidates = [
            task.validation.candidates(
                [blend.outputs, *(one.outputs[task.name] for one in finished)]
            )
            for task, blend in zip(tasks, blends, strict=True)
        ]
        # Counted beside the linear path, so that the merits of all foundations are comparable.
        linear = (task.validation.candidates([base[0].outputs[task.name]]) for task in tasks)
        examples = sum(one.examples for one in linear)
        log_loss = np.average([blend.log_loss for blend in blends], weights=shares)

        def allowed(places: list[int], base: Sequence[Trial] = base) -> bool:
            networks = [finished[place - 1] for place in places[1:]]
            pairs = itertools.combinations([one.record["cell"] for one in networks], 2)
            is_diverse = all(tasks[0].validation.go_together(*two) for two in pairs)
            # A network on the frozen states would add a pass that the price does not include.
            depth = max(one.record.get("frozen_weights", 0) for one in base)
            if depth and any(one.record.get("frozen_weights", 0) > depth for one in networks):
                return False
            added = sum(o.record["weights"] - o.record.get("frozen_weights", 0) for o in networks)
            if trials.network_room is not None and added > trials.network_room:
                return False
            return is_diverse and not 0 < max_weights < weights_of([*base, *networks])

        best = np.inf
        for places in ensembles(candidates, shares, allowed):
            ratios = [
                (own.blend([0]).loss + 1e-9) / (own.blend(places).loss + 1e-9) for own in candidates
            ]
            gain = evidence(np.average(np.log(ratios), weights=shares) - log_loss, examples)
            # Fewer of the same networks never come first, because that would overfit.
            best = min(best, gain - price - networks_price * (len(places) > 1))
            members = [*base, *(finished[place - 1] for place in places[1:])]
            found.append(Option([one.record["number"] for one in members], best))
    return sorted(found, key=lambda option: -option.merit)


def _foundations(trials: Trials) -> Iterator[tuple[list[Trial], float]]:
    """Yields each choice of the members that are no networks, with their price."""
    best = sorted(trials.slices, key=lambda one: one.record["loss"] or 0.0)[: _MOST_SLICES + 1]
    for heads, slices in itertools.product(_subsets(trials.heads), _subsets(best, _MOST_SLICES)):
        price = _PRICE_OF_A_HEAD * len(heads) + _PRICE_OF_A_SLICE * len(slices)
        price += _PRICE_OF_A_SECOND_PASS * max(len(slices) + bool(heads) - 1, 0)
        yield [trials.ended[trials.linear], *heads, *slices], price


def _subsets(trials: Sequence[Trial], most: int | None = None) -> list[tuple[Trial, ...]]:
    sizes = range(min(len(trials), most or len(trials)) + 1)
    return [subset for size in sizes for subset in itertools.combinations(trials, size)]


def with_lead(trials: Trials, chosen: Sequence[int]) -> list[int]:
    """Puts the best chosen network first, since it supplies the run's cell.

    If no network was chosen, the best network of all comes first, to get a weight of 0.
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
