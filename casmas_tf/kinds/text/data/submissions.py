"""The files that GLUE's server takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.catalog import CATALOG, Benchmark
from casmas_tf.data.labels import label_key
from casmas_tf.data.tables import column_key
from casmas_tf.errors import UserError
from casmas_tf.files import write_text

_GLUE = [entry for name, entry in CATALOG.items() if name.startswith("glue/")]
_INDEX_KEYS = ("index", "idx", "id")


class Submission:
    """Checks, before any prediction is made, that the model's answers suit the task."""

    def __init__(self, folder: Path, benchmark: Benchmark | None, classes: Sequence[str]) -> None:
        if benchmark is None or benchmark not in _GLUE:
            raise UserError(
                "--submission is for GLUE's tasks. Give --input as a catalog name, or as NAME=PATH "
                "with a name such as rte, mnli-mm or ax."
            )
        self.path = folder / f"{benchmark.title}.tsv"
        numbers = [str(number) for number in range(len(benchmark.labels))]
        keys = list(map(label_key, classes))
        for spellings in (benchmark.labels, benchmark.names or numbers, numbers):
            if sorted(spellings) == sorted(keys):
                official = dict(zip(spellings, benchmark.labels, strict=True))
                self._labels = {name: official[label_key(name)] for name in classes}
                return
        raise UserError(
            f"--submission: {benchmark.title} takes {', '.join(benchmark.labels) or 'scores'}, but "
            f"the model gives {', '.join(classes[:10]) or 'scores'}."
        )

    def write(self, answers: Sequence[Mapping[str, Any]]) -> None:
        """Writes the file. Rows without an index are numbered, and STS-B is clipped to 0 to 5."""
        lines = ["index\tprediction"]
        for place, answer in enumerate(answers):
            named = {column_key(name): str(value) for name, value in answer.items()}
            index = next((named[key] for key in _INDEX_KEYS if named.get(key, "").isdigit()), place)
            if self._labels:
                lines.append(f"{index}\t{self._labels[answer['label']]}")
            else:
                lines.append(f"{index}\t{min(max(answer['score'], 0), 5):.3f}")
        write_text(self.path, "\n".join([*lines, ""]))
