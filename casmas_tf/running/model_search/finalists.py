"""The networks that a search without a linear path trains at length, after its short trials."""

import math
from collections.abc import Sequence

from casmas_tf.cells.choice import is_pretrained
from casmas_tf.cells.equations import REFERENCE_EQUATIONS
from casmas_tf.models.task import Task
from casmas_tf.running.model_search import budget, choosing
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, member_of, with_choices


def finalists(
    tasks: Sequence[Task],
    trials: Trials,
    settings: ModelSearchSettings,
    given: Sequence[MemberSpec],
) -> list[MemberSpec]:
    """Returns the kind's finalists and the `given` ones.

    Where networks can join, a baseline is a finalist too, so that its training is not wasted.
    """
    kind, ranked = budget.searcher(tasks), choosing.ranked_networks(trials)
    best = member_of(ranked[0].record)
    members = [*kind.finalists(best, [task.data for task in tasks], settings), *given]
    named = (REFERENCE_EQUATIONS.get(name) for name in getattr(settings, "baselines", ()))
    joins = tasks[0].validation.go_together
    twins = [cell for cell in named if cell and cell != best["cell"] and joins(cell, cell)]
    if twins and settings.max_latency_ms:  # The limit does not bind a baseline, so it trains apart.
        return members
    members += [{**best, "cell": cell} for cell in twins]
    further = [
        member_of(one.record) for one in ranked[1:] if joins(best["cell"], one.record["cell"])
    ]
    return members + [*further, best][: -len(members) % kind.fewest_finalists]


def lengthened(
    members: Sequence[MemberSpec],
    tasks: Sequence[Task],
    settings: ModelSearchSettings,
    work: float,
    lanes: int,
    first_number: int,
) -> list[MemberSpec]:
    """Gives all members equally long trainings, if each lane has so much `work`."""
    work, long = work / math.ceil(len(members) / lanes), list[MemberSpec]()
    for number, member in enumerate(members, first_number):
        for task in tasks if settings.max_weights and not is_pretrained(member["cell"]) else ():
            member = task.within(member, settings.max_weights) or member
        member = budget.lengthened(tasks, member, work, settings.retrain_epochs)
        long.append(with_choices(member, trial=number))
    return long
