"""Refuses the flags that a plan does not use. Each flag declares its `Use` in `settings`."""

from collections.abc import Collection, Iterable, Mapping

from casmas_tf.cells.choice import member_type
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import Pretrains
from casmas_tf.kinds.registry import KINDS, AnyKind, kind_named
from casmas_tf.planning.plan import ContinualPlan, Plan, SearchPlan, TrainPlan, TunePlan
from casmas_tf.settings import FinalSettings, RunSettings, Settings, flag_text
from casmas_tf.settings.data import SCORE_METRICS
from casmas_tf.settings.model import AUTO, LEARNED
from casmas_tf.settings.search import RIVALS
from casmas_tf.settings.uses import Use


def refuse_unused_flags(given: RunSettings, plan: Plan) -> None:
    """Checks what the caller has `given`, and so neither inherited nor filled-in values."""
    reasons = _reasons(given, _kinds(plan), uses_of(given, plan))
    for name in reasons:
        if name not in given.allow_unused:
            allowing = flag_text("allow_unused", list(reasons))
            raise UserError(
                f"--{name} has no effect on this {plan.procedure}. It acts {reasons[name]}. Leave "
                f"it out, or add {allowing} if it comes from a shared flagfile."
            )


def refuse_flags_of_other_kinds(given: Settings, kinds: Collection[AnyKind]) -> None:
    """The check for a command that only reads tasks."""
    for name, reason in _reasons(given, kinds, {}).items():
        raise UserError(f"--{name} has no effect here. It acts {reason}.")


def uses_of(given: RunSettings, plan: Plan) -> dict[Use, bool]:
    """Says of each condition whether the plan meets it. The kinds answer for `Use.KIND`."""
    metrics = {kind_named(data.kind).main_metric(data).name for data in plan.datasets}
    return {
        Use.CLASSES: not metrics or not metrics <= set(SCORE_METRICS),
        **_uses_of_searches(plan),
        **_uses_of_members(given, plan),
        **_uses_of_methods(plan),
    }


def _reasons(
    given: Settings, kinds: Collection[AnyKind], uses: Mapping[Use, bool]
) -> dict[str, str]:
    """Says for each unused flag when it would act. A flag with its default asks for nothing."""
    reasons = {}
    for name in (name for name in given.flag_names() if not given.has_default(name)):
        needed = given.use_of(name)
        if name == "embeddings" and getattr(given, name) == LEARNED:  # It asks for no download.
            needed = [use for use in needed if use is not Use.KIND]
        if Use.KIND in needed and not any(name in kind.flags for kind in kinds):
            readers = (kind for kind in KINDS.values() if name in kind.flags)
            reasons[name] = f"only on {_examples(readers)}, and not on {_examples(kinds)}"
        elif unmet := [use for use in needed if not uses.get(use, True)]:
            reasons[name] = unmet[0].value
    return reasons


def _examples(kinds: Iterable[AnyKind]) -> str:
    return " and ".join(kind.wording.examples for kind in kinds)


def _kinds(plan: Plan) -> list[AnyKind]:
    names = [data.kind for data in plan.datasets]
    if not names and isinstance(plan, ContinualPlan):  # It only removes tasks.
        names = [task.description["kind"] for task in plan.start.tasks.values()]
    return [kind_named(name) for name in dict.fromkeys(names)]


def _uses_of_searches(plan: Plan) -> dict[Use, bool]:
    strategy, cell = getattr(plan.settings, "strategy", ""), getattr(plan.settings, "cell", "")
    is_joint = isinstance(plan, ContinualPlan) and plan.settings.method in RIVALS
    has_cells = isinstance(plan, ContinualPlan) and bool(plan.cells)
    makes_cells = plan.learns_afresh and not (isinstance(plan, TrainPlan) or cell or has_cells)
    searches = makes_cells and not is_joint
    return {
        Use.CELL_SEARCH: searches and not plan.trains_ensemble,
        Use.CONTROLLER: strategy == "reinforce",
        Use.EVOLUTION: strategy == "evolution",
        Use.MODEL_SPACE: plan.trains_ensemble,
        Use.BUDGET: plan.trains_ensemble and not is_joint,
        Use.TRIALS: searches and plan.trains_ensemble,
        Use.PROPOSALS: searches,
        Use.NEW_CELLS: makes_cells,
        Use.CELL_SIZE: makes_cells or has_cells,
        Use.SEVERAL_TASKS: isinstance(plan, SearchPlan) and len(plan.searched) > 1,
    }


def _uses_of_members(given: RunSettings, plan: Plan) -> dict[Use, bool]:
    settings = plan.settings
    has_teacher = isinstance(settings, FinalSettings) and bool(settings.teacher)
    # Only the members of an ensemble can have the choice to pretrain.
    has_teacher |= plan.trains_ensemble and any(
        isinstance(kind, Pretrains) for kind in _kinds(plan)
    )
    if not isinstance(plan, TrainPlan):
        return {
            Use.NETWORK: bool(plan.datasets),
            Use.NEW_NETWORK: plan.learns_afresh,
            Use.LEARNING_RATE: plan.learns_afresh,
            Use.BATCHES: plan.learns_afresh,
            Use.OWN_ENCODER: not plan.trains_ensemble,
            Use.TOKEN_VECTORS: True,
            Use.TOKEN_LIMIT: True,
            Use.TEACHER: has_teacher,
        }
    cells = filter(None, [plan.settings.cell, *plan.settings.baselines])
    built_from_flags = [member_type(cell) for cell in cells]
    is_new = any(built.is_network for built in built_from_flags)
    # The plan has a value of its own for what the given model decides.
    keeps_limit = not plan.members and given.max_tokens == settings.max_tokens
    sorts = [*built_from_flags, *(member_type(member["cell"]) for member in plan.members)]
    reads_vectors = any(sort.is_network or sort.reads_backbone for sort in sorts)
    spellings = (settings.embeddings, settings.embeddings.partition("@")[0])
    return {
        Use.NETWORK: plan.trains_network,
        Use.NEW_NETWORK: is_new,
        Use.LEARNING_RATE: is_new or plan.fine_tunes,
        Use.BATCHES: is_new or plan.fine_tunes or plan.teachers.are_trained,
        Use.OWN_ENCODER: any(built.has_encoder for built in built_from_flags),
        Use.TOKEN_VECTORS: reads_vectors and given.embeddings in (AUTO, *spellings),
        Use.TOKEN_LIMIT: is_new or keeps_limit,
        Use.TEACHER: has_teacher,
    }


def _uses_of_methods(plan: Plan) -> dict[Use, bool]:
    method = plan.settings.method if isinstance(plan, ContinualPlan) else ""
    return {
        Use.SEQUENCE: plan.is_sequence if isinstance(plan, TunePlan) else bool(method),
        Use.EXACT: method == "exact" and not plan.trains_ensemble,
        Use.PENALTY: method == "penalty",
        Use.L2: method == "l2",
    }
