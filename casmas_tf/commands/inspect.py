"""`casmas inspect`."""

from typing import Any

from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.files import FORMAT
from casmas_tf.kinds.registry import kind_of
from casmas_tf.planning.unused_flags import refuse_flags_of_other_kinds
from casmas_tf.settings import InspectSettings


def run_inspect(settings: InspectSettings) -> dict[str, Any]:
    """Reads each task as a run would, without training.

    Returns:
        Under `result["tasks"][NAME]`, the task's files, splits, labels, lengths and left-out rows.

    Raises:
        UserError: A task cannot be read.
    """
    described = {}
    sources = distinct_sources(
        settings.tasks, task_column=settings.task_column, encoding=settings.encoding
    )
    kinds = [kind_of(source, settings) for source in sources]
    refuse_flags_of_other_kinds(settings, dict.fromkeys(kinds))
    for source, kind in zip(sources, kinds, strict=True):
        found = kind.inspect(source, settings)
        described[source.name] = {"synthetic": source.synthetic, "kind": kind.name, **found}
    return {"format": FORMAT, "command": "inspect", "tasks": described}
