"""Labelled texts, for the commands."""

import dataclasses
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from casmas_tf.cells.choice import is_pretrained
from casmas_tf.data.columns import Columns
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.kind import Description, Kind, Record
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.data import splits as text_splits
from casmas_tf.kinds.text.data.examples import examples_fingerprint
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import class_weights
from casmas_tf.kinds.text.inspection import inspect_texts
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.pipeline.model_lookup import ExportedModel
from casmas_tf.reports.wording import lopsided_cautions
from casmas_tf.settings import (
    DataSettings,
    EvaluateSettings,
    InspectSettings,
    ModelSettings,
    PredictSettings,
    TaskSettings,
)

if TYPE_CHECKING:
    from casmas_tf.training.task import Task

_log = logging.getLogger(__name__)


class TextKind(Kind[TextData]):
    def recognises(self, source: Source, settings: TaskSettings, like: Description | None) -> bool:
        """Whether the files have the columns of texts. A single one must be named as such."""
        try:
            finder = text_splits.column_finder(source, settings, Columns.of(like))
            files = text_splits.read_source(source, finder, settings)
        except UserError:
            return False
        return bool(finder.given.text) or all(file.form != "single" for file in files.values())

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> TextData:
        data = text_splits.load_texts(source, settings, Columns.of(like))
        if isinstance(settings, ModelSettings):  # Only to find a mistake before any training.
            class_weights(settings.class_weights, data.target, data.class_sizes("train"))
        return data

    def settings_as_described(self, source: Source, description: Description) -> DataSettings:
        return dataclasses.replace(
            super().settings_as_described(source, description),
            text_column=Columns.of(description).text,
            metric=description.get("metric", "accuracy"),
            positive_label=description.get("positive", ""),
            unlabelled=description.get("unlabelled", DataSettings.unlabelled),
        )

    def warn_of_left_out(self, data: TextData) -> None:
        text_splits.warn_of_left_out(data.files.values())
        for caution in lopsided_cautions(data.target.metric, data.class_sizes("train")):
            _log.warning("%s: %s", data.source.name, caution)

    def describe(self, data: TextData, settings: ModelSettings) -> Record:
        from casmas_tf.kinds.text.task import describe_texts

        return describe_texts(data, settings)

    def task_type(self, cell: int | str) -> Callable[..., "Task"]:
        from casmas_tf.kinds.text.fine_tuning import FineTuningTask
        from casmas_tf.kinds.text.task import TextTask

        return FineTuningTask if is_pretrained(cell) else TextTask

    def examples_header(self, data: TextData) -> Record:
        prints = {name: examples_fingerprint(data.splits[name]) for name in ("validation", "test")}
        return {**data.target.record, "fingerprints": prints}

    def test_scores(self, data: TextData, test: Evaluation) -> Record:
        scores = answering.scored_record(data.target, test, data.trivial_answer)
        teacher = {"teacher": dict(data.teaching.record)} if data.teaching else {}
        return {**scores, "class_sizes": data.class_sizes("train"), **teacher}

    def inspect(self, source: Source, settings: InspectSettings) -> Record:
        return inspect_texts(self.load(source, settings, None), settings)

    def evaluate(self, model: ExportedModel, source: Source, settings: EvaluateSettings) -> Record:
        as_trained = self.settings_as_described(source, model.card)
        return answering.evaluate(model, source, settings, as_trained)

    def predict(self, model: ExportedModel, settings: PredictSettings) -> list[Record]:
        return answering.predict(model, settings)
