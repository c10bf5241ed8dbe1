"""`casmas inspect`."""

from typing import Any

from casmas_tf.data.task_lists import distinct_sources
from casmas_tf.files import FORMAT
from casmas_tf.pipeline.task_building import kind_of
from casmas_tf.settings import InspectSettings


def run_inspect(settings: InspectSettings) -> dict[str, Any]:
    """What is read from each task: files, splits, labels, lengths and what is left out."""
    described = {
        source.name: {
            "synthetic": source.synthetic,
            **kind_of(source, settings).inspect(source, settings),
        }
        for source in distinct_sources(settings.tasks, task_column=settings.task_column)
    }
    return {"format": FORMAT, "command": "inspect", "tasks": described}
