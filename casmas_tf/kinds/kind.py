"""What the commands ask of a kind of task, outside the loops."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from casmas_tf.cells.choice import Cell
from casmas_tf.data.sources import Source
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.pipeline.model_lookup import ExportedModel
from casmas_tf.settings import (
    DataSettings,
    EvaluateSettings,
    InspectSettings,
    ModelSettings,
    PredictSettings,
)

if TYPE_CHECKING:
    from casmas_tf.training.task import Task

Description: TypeAlias = Mapping[str, Any]
Record: TypeAlias = dict[str, Any]
SomeData = TypeVar("SomeData")


class Kind(abc.ABC, Generic[SomeData]):
    @abc.abstractmethod
    def load(self, source: Source, settings: DataSettings, like: Description | None) -> SomeData:
        """Reads, checks and splits a task. `like` describes an earlier one, of any kind."""

    def settings_as_described(self, source: Source, description: Description) -> DataSettings:
        return DataSettings(tasks=str(source), **description["splitting"])

    @abc.abstractmethod
    def warn_of_left_out(self, data: SomeData) -> None: ...

    @abc.abstractmethod
    def describe(self, data: SomeData, settings: ModelSettings) -> Record:
        """The `Task`'s description."""

    @abc.abstractmethod
    def task_type(self, cell: int | str) -> Callable[..., "Task"]: ...

    def check_cell_supported(self, cell: Cell) -> None:
        """Refuses a cell that cannot learn this kind of task."""

    @abc.abstractmethod
    def examples_header(self, data: SomeData) -> Record: ...

    @abc.abstractmethod
    def test_scores(self, data: SomeData, test: Evaluation) -> Record:
        """The `metric`, the `test` scores with their intervals, and a trivial answer's."""

    @abc.abstractmethod
    def inspect(self, source: Source, settings: InspectSettings) -> Record: ...

    @abc.abstractmethod
    def evaluate(self, model: ExportedModel, source: Source, settings: EvaluateSettings) -> Record:
        """`test_scores` for an export, with the `examples` and `origins` that were scored."""

    @abc.abstractmethod
    def predict(self, model: ExportedModel, settings: PredictSettings) -> list[Record]: ...


def score_record(
    metric: str, test: Evaluation, answer: str, trivial: Mapping[str, float]
) -> Record:
    """The test scores, beside the `trivial` ones of always giving the same `answer`."""
    return {
        "metric": metric,
        "test": test.scores,
        "test_interval": test.intervals,
        "majority": {"label": answer, **trivial},
    }


def length_record(lengths: Sequence[int], limit: int) -> dict[str, float]:
    return {
        "mean": sum(lengths) / len(lengths),
        "longest": max(lengths),
        "cut": sum(length > limit for length in lengths),
        "lost": sum(max(0, length - limit) for length in lengths) / max(1, sum(lengths)),
    }
