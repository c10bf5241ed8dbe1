"""A plan in one sentence, with which a run's log begins."""

from collections.abc import Sequence

from casmas_tf.data.dataset import Dataset
from casmas_tf.planning.plan import ContinualPlan, Plan, SearchPlan, TrainPlan, TunePlan
from casmas_tf.settings import FinalSettings, ModelSearchSettings
from casmas_tf.settings.search import DEFAULT_MINUTES, RIVALS
from casmas_tf.terminal import counted, in_words


def summary_of(plan: Plan) -> str:
    """Says which search it is, on which tasks, with what budget, and what it is compared with."""
    tasks = _tasks(plan.datasets)
    if isinstance(plan, SearchPlan) and plan.unseen:
        tasks = f"{_tasks(plan.searched)}, for {_tasks(plan.unseen)}"
    clauses = [budget_of(plan)]
    if plan.settings.names_pretrained:
        clauses.append(f"starting from {plan.settings.embeddings.partition('@')[0]}")
    if isinstance(plan.settings, FinalSettings) and plan.settings.baselines:
        clauses.append(f"compared with {in_words(plan.settings.baselines)}")
    if isinstance(plan.settings, FinalSettings) and plan.settings.teacher:
        clauses.append(f"taught by {plan.settings.teacher}")
    return f"{plan.procedure.capitalize()}{tasks and f' on {tasks}'}: {', '.join(clauses)}."


def budget_of(plan: Plan) -> str:
    epochs = counted(plan.settings.retrain_epochs, "epoch")
    if isinstance(plan, SearchPlan):
        return _search_budget(plan.settings)
    if isinstance(plan, TrainPlan):
        model = plan.settings.cell or counted(len(plan.members), "member")
        return f"{model} for up to {epochs}" if plan.trains_network else model
    if isinstance(plan, TunePlan):
        return f"{counted(plan.settings.trials, 'trial')} of {in_words(plan.ranges)}, {epochs} each"
    assert isinstance(plan, ContinualPlan)
    settings = plan.settings
    changes = [f"{in_words(settings.remove)} removed"] if settings.remove else []
    changes += [f"rows added to {in_words(settings.add_to)}"] if settings.add_to else []
    changes += [f"classes of {in_words(plan.relabelled)} changed"] if plan.relabelled else []
    if not plan.learns_afresh:
        return ", ".join(changes)
    if settings.method in RIVALS:
        step = f"one network for up to {epochs}"
    elif plan.cells:
        step = f"the given cell for up to {epochs} in each step"
    else:
        step = f"a {settings.space} search of {_search_budget(settings)} in each step"
    return ", ".join([*changes, step, f"under --method={settings.method}"])


def _search_budget(settings: ModelSearchSettings) -> str:
    if settings.space == "cell":
        return counted(settings.search_rounds, "round")
    limits = {"trial": settings.trials, "minute": settings.minutes}
    budget = " within ".join(counted(count, unit) for unit, count in limits.items() if count)
    if not budget and settings.names_pretrained:
        return "its usual length"
    return budget or f"up to {counted(DEFAULT_MINUTES, 'minute')}"


def _tasks(datasets: Sequence[Dataset]) -> str:
    return in_words(
        f"{data.source.title} ({', '.join(f'{n:,} {split}' for split, n in data.sizes.items())})"
        for data in datasets
    )
