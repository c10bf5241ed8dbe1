"""`predict` and `evaluate` for an exported reader."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.catalog import CATALOG
from casmas_tf.data.given_values import rows_of, texts_of
from casmas_tf.data.questions import Questions
from casmas_tf.data.sources import Source
from casmas_tf.data.submissions import write_superglue
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading import scoring
from casmas_tf.kinds.reading.data import formats, splits
from casmas_tf.kinds.reading.data.questions import Layout, Question
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.settings import EvaluateSettings, PredictSettings

_KEYS = ("answer", "start", "end", "confidence")
_MOST_CHARACTERS, _MOST_QUESTIONS = 100_000, 256


def ask(
    answer: Callable[..., Mapping[str, Any]], questions: Sequence[Question]
) -> list[dict[str, Any]]:
    """Calls a function of contexts, questions and entities with a few questions at a time."""
    import tensorflow as tf

    answers = list[dict[str, Any]]()
    while len(answers) < len(questions):
        batch, size = list[Question](), 0
        for one in questions[len(answers) : len(answers) + _MOST_QUESTIONS]:
            if (size := size + len(one.context)) > _MOST_CHARACTERS and batch:
                break
            batch.append(one)
        entities = tf.ragged.constant([one.entities for one in batch], tf.string, 1).to_tensor()
        found = answer(*(tf.constant([one[at] for one in batch]) for at in range(2)), entities)
        answers += [
            dict(zip(_KEYS, (text.decode(), start, end, round(confidence, 4)), strict=True))
            for text, start, end, confidence in zip(
                *(found[key].numpy().tolist() for key in _KEYS), strict=True
            )
        ]
    return answers


class TrainedReader(TrainedModel[ReadingDescription]):
    """Gives each question its `answer`, with the `start` and `end` in the context.

    A row in memory is `(context, question)`, or has those keys and perhaps `entities`.
    """

    keys = _KEYS

    def question_of(self, row: Any, place: str) -> Question:
        named = self.description["columns"][:2]
        is_named_so = isinstance(row, Mapping) and all(name in row for name in named)
        context, question = texts_of(row, named if is_named_so else ["context", "question"], place)
        entities = row.get("entities", ()) if isinstance(row, Mapping) else ()
        listed = rows_of(entities, f"{place}['entities']")
        return Question(context, question.strip(), entities=tuple(map(str, listed)))

    def answers(self, questions: Sequence[Question]) -> list[Answer]:
        return ask(self._answer, questions)

    @property
    def text_columns(self) -> Sequence[str]:
        return ["context", "question"]

    def read_input(self, settings: PredictSettings) -> Questions:
        """Returns a row for each question."""
        source, familiar = Source.parse(settings.input, "--input"), self.description["columns"]
        paths = list(splits.reading_files(source).values())[-1]
        if len(paths) > 1 or source.part:
            raise UserError(f"--input must be one whole file, such as {paths[0]}.")
        given = [*splits.given_columns(source, settings)[:2], ""]
        table = formats.read_flat(paths[0], settings.encoding, [*given, *familiar])
        layout = Layout.find(table, given, familiar)
        if settings.submission and not (layout.entities is not None and table.all_named("id")):
            raise UserError(
                "--submission: of the reading tasks, only ReCoRD has a submission file."
            )
        return Questions(table, layout.question, layout.asked)

    def answer_input(self, settings: PredictSettings) -> list[Answer]:
        questions = self.read_input(settings)
        table, answers = questions.table, self.answers(questions.asked)
        if settings.submission:
            ids = (table.value(row, table.all_named("id")[0]) for row in table.every_row)
            rows = [
                {"idx": idx, "label": one["answer"]} for idx, one in zip(ids, answers, strict=True)
            ]
            write_superglue(
                Path(settings.submission).expanduser(), CATALOG["superglue/record"], rows
            )
        return questions.with_ids(answers, settings.id_columns)

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        encoding = settings.encoding or self.as_trained.encoding
        as_trained = dataclasses.replace(self.as_trained, encoding=encoding)
        given, columns = splits.given_columns(source, settings), self.description["columns"]
        read = splits.read_published(source, given, as_trained, columns)
        load = functools.partial(splits.split_published, source, read, columns, as_trained)
        rows = ScoredRows.of_files(self, read, load, lambda question: question.content)
        answers = [answer["answer"] for answer in self.answers(rows.examples)]
        test = scoring.evaluation_of(rows.examples, answers)
        constant = (self.description["answers"] or [""])[0]
        return rows.with_scores(scoring.reading_scores(rows.examples, test, constant))

    def _answer(self, context: Any, question: Any, entities: Any) -> Mapping[str, Any]:
        signatures = self.export.loaded.signatures
        texts = {"context": context, "question": question}
        if entities.shape[1] and "among_entities" in signatures:
            return signatures["among_entities"](**texts, entities=entities)
        return signatures["serving_default"](**texts)
