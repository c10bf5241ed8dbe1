"""`resolve`, the one way from a command's settings to its plan."""

import dataclasses
import time
from collections.abc import Sequence

from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.planning.continual import plan_continual
from casmas_tf.planning.defaults import as_begun
from casmas_tf.planning.given_model import plan_training
from casmas_tf.planning.plan import Plan
from casmas_tf.planning.search import plan_search
from casmas_tf.planning.teachers import with_own_teacher
from casmas_tf.planning.tuning import plan_tuning
from casmas_tf.planning.unused_flags import refuse_unused_flags
from casmas_tf.settings import (
    ContinualSettings,
    RunSettings,
    SearchSettings,
    TrainSettings,
    TuneSettings,
)


def resolve(settings: RunSettings, sources: Sequence[Source] | None = None) -> Plan:
    """Reads the tasks and decides every value of a run, without TensorFlow and without writing.

    Args:
        settings: The settings of `search`, `train`, `continual` or `tune`.
        sources: The tasks, in place of `settings.tasks`, which is then not read. They are sources
            and not loaded data, because the settings decide how rows are split, and the earlier
            run decides how the rows of `add_to` are read. A source may hold its rows in memory.

    Raises:
        UserError: The input cannot be read, or the run would not use a flag that was given.
    """
    began = time.monotonic()
    if sources is not None:
        settings = dataclasses.replace(settings, tasks=[str(source) for source in sources])
    if isinstance(settings, SearchSettings):  # A stored run knows only the student's embeddings.
        settings = with_own_teacher(settings)
    settings = as_begun(settings)
    if sources is None:
        sources = distinct_sources(
            settings.tasks, task_column=settings.task_column, encoding=settings.encoding
        )
    plan: Plan
    match settings:
        case SearchSettings():
            plan = plan_search(settings, sources)
        case TrainSettings():
            plan = plan_training(settings, sources)
        case TuneSettings():
            plan = plan_tuning(settings, sources)
        case ContinualSettings():
            plan = plan_continual(settings, sources)
        case _:
            raise TypeError(f"{type(settings).__name__} are not the settings of a run.")
    refuse_unused_flags(settings, plan)
    return dataclasses.replace(plan, began=began)
