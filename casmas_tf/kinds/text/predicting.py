"""The trained model of texts, and the files that `casmas predict` gives it."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.data.catalog import CATALOG, named_like
from casmas_tf.data.given_values import texts_of
from casmas_tf.data.sources import Source
from casmas_tf.data.tables.writing import Sheet, beside
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.text import evaluating
from casmas_tf.kinds.text.answering import Answerer, finder_for, warn_of_unread_text
from casmas_tf.kinds.text.data.questions import Question, Questions, QuestionSheet, read_questions
from casmas_tf.kinds.text.data.submissions import Submission
from casmas_tf.kinds.text.description import TextDescription, described
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.settings import EvaluateSettings, InputSettings, PredictSettings

_ANSWER_KEYS = ("label", "probabilities", "score")


class TrainedTextModel(TrainedModel[TextDescription]):
    """Gives each row a `label` with its `confidence` and the `probabilities`, or a `score`."""

    @functools.cached_property
    def _answerer(self) -> Answerer:
        return Answerer(self.export)

    @property
    def depends_on_batch(self) -> bool:
        return self._answerer.reads_padding

    def question_of(self, row: Any, place: str) -> Question:
        return Question(texts_of(row, ["text"] * self.description["texts"], place))

    def answers(self, questions: Sequence[Question]) -> list[Answer]:
        return self._answerer.answers(questions)

    def outputs(self, questions: Sequence[Any]) -> np.ndarray:
        """Returns the probabilities or the scores for the `(texts, fields)` of each row."""
        if not questions:
            classes = self.description["classes"]
            return np.zeros([0, len(classes)] if classes else 0, np.float32)
        return np.concatenate([*self._answerer.outputs(map(Question._make, questions))])

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        return self._answerer.chosen(probabilities)

    @property
    def text_columns(self) -> Sequence[str]:
        count = self.description["texts"]
        if self.description["form"] == "choice":
            return ["question", *(f"choice{number}" for number in range(1, count))]
        return ["text"] if count == 1 else ["first", "second"]

    def answer_input(self, settings: PredictSettings) -> list[Answer]:
        """Also writes a benchmark submission if one is asked for."""
        model, source, submission = self.export, Source.parse(settings.input, "--input"), None
        if settings.submission:
            folder_name = source.path.parent.name if source.path else ""
            benchmark = source.benchmark or CATALOG.get(named_like(folder_name, model.card["task"]))
            folder = Path(settings.submission).expanduser()
            submission = Submission(folder, benchmark, self.description["classes"])
        answerer = Answerer(model, settings.top_k, settings.threshold)
        asked, ids = questions(model, settings)
        warn_of_unread_text(model, asked)
        taken = {*_ANSWER_KEYS, *answerer.keys}
        rows = [
            {**{f"input_{k}" if k in taken else k: v for k, v in row_ids.items()}, **answer}
            for row_ids, answer in zip(ids, answerer.answers(asked), strict=True)
        ]
        if submission:
            submission.write(rows)
        return rows

    def answer_sheet(self, settings: PredictSettings) -> Sheet:
        """Its rows are answered as they are iterated."""
        turn_off_onednn()
        model, (source, paths) = self.export, _input_files(settings)
        answerer = Answerer(model, settings.top_k, settings.threshold)
        sheet = QuestionSheet(paths, finder_for(model, source, settings), _layouts(model))
        width = len(sheet.head.columns)

        def rows() -> Iterator[Sequence[Any]]:
            warn_of_unread_text(model, list(map(sheet.question, sheet.head.rows)))
            written, asked = itertools.tee(sheet)
            batches = answerer.outputs(question for _, question in asked)
            decisions = itertools.chain.from_iterable(map(answerer.decisions, batches))
            for (row, _), decision in zip(written, decisions, strict=True):
                yield [*row.values[:width], *[None] * (width - len(row.values)), *decision]

        return Sheet(
            beside(sheet.head.columns, answerer.keys), rows(), sheet.size, source.all_paths()
        )

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        return evaluating.evaluate(self.export, source, settings, self.as_trained)


def questions(model: ExportedModel, settings: InputSettings) -> Questions:
    """Reads what the model needs of `--input`, and its id columns."""
    source, paths = _input_files(settings)
    finder = finder_for(model, source, settings)
    return read_questions(paths, finder, settings.id_columns, _layouts(model))


def _layouts(model: ExportedModel) -> list[str]:
    """Version 0.2.0 did not store the layout, but SST's needs classes that are digits."""
    description = described(model)
    if "layout" in description:
        return [description["layout"]]
    are_digits = all(name.lstrip("-").isdecimal() for name in description["classes"])
    return ["TREC", "SST"] if are_digits else ["TREC"]


def _input_files(settings: InputSettings) -> tuple[Source, list[Path]]:
    source = Source.parse(settings.input, "--input")
    if source.synthetic or source.part:
        raise UserError("--input must be a whole file, a task's folder or a catalog name.")
    files = source.files()
    if "test" not in files and len(files) > 1:
        raise UserError(f"--input: {settings.input} has no test file. Name one of its files.")
    return source, files.get("test") or next(iter(files.values()))
