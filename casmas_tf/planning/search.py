"""Plans a search: its tasks, its space, its baselines and its teachers."""

import dataclasses
from collections.abc import Sequence

from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import load_data
from casmas_tf.planning import embeddings
from casmas_tf.planning.baselines import require_supported, with_resolved_baselines
from casmas_tf.planning.plan import SearchPlan
from casmas_tf.planning.space import implied_space, require_space, with_space
from casmas_tf.planning.teachers import Teachers, with_resolved_teacher, without_needless_teacher
from casmas_tf.runs.folder import require_distinct_files
from casmas_tf.settings import SearchSettings


def plan_search(settings: SearchSettings, sources: Sequence[Source]) -> SearchPlan:
    require_space(settings, implied_space(settings))
    given_minutes = settings.minutes
    targets = distinct_sources(settings.transfer_to, "--transfer_to")
    # The target may be one of a sheet's tasks, and the others are then searched.
    sources = [source for source in sources if not (source.part and source in targets)] or sources
    settings = dataclasses.replace(
        with_resolved_teacher(settings),
        tasks=[str(source) for source in sources],
        transfer_to=[str(source) for source in targets],
    )
    searched = [load_data(source, settings) for source in sources]
    unseen = [load_data(source, settings) for source in targets]
    settings = without_needless_teacher(settings, searched)
    of_models = implied_space(settings) == "model" and len({d.kind for d in searched + unseen}) == 1
    settings, notes = embeddings.with_default(
        settings, searched + unseen, searches_models=of_models
    )
    settings = with_resolved_baselines(with_space(settings, [*searched, *unseen]))
    embeddings.require_backbone(settings, unseen or searched, settings.baselines)
    _require_unseen(unseen, searched)
    require_distinct_files(source.name for source in (*sources, *targets))
    require_supported(unseen or searched, settings.baselines)
    teachers = Teachers(settings, [*searched, *unseen], given_minutes)
    transfer = {"transfer_to": ",".join(source.name for source in targets)} if targets else {}
    return SearchPlan(
        settings=settings,
        inputs=transfer | teachers.inputs,
        notes=notes,
        searched=searched,
        unseen=unseen,
        teachers=teachers,
        times_teachers=bool(given_minutes),
    )


def _require_unseen(unseen: Sequence[Dataset], searched: Sequence[Dataset]) -> None:
    for target in unseen:
        for data in searched:
            if target.fingerprint == data.fingerprint:
                raise UserError(
                    f"--transfer_to must be new to the search, but has the examples of "
                    f"{data.source.name}. Without that flag, the cell is trained on each task."
                )
            if target.source.name == data.source.name:
                raise UserError(
                    f"--tasks and --transfer_to both have a task called {data.source.name}. "
                    "Name one: NAME=PATH."
                )
