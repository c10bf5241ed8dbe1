"""`predict` and `evaluate` for an exported reader."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.catalog import CATALOG
from casmas_tf.data.questions import Questions
from casmas_tf.data.sources import Source
from casmas_tf.data.submissions import write_superglue
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.reading import scoring
from casmas_tf.kinds.reading.data import formats, splits
from casmas_tf.kinds.reading.data.questions import Layout, Question
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.settings import DataSettings, EvaluateSettings, PredictSettings

KEYS = ("answer", "start", "end", "confidence")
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
            dict(zip(KEYS, (text.decode(), start, end, round(confidence, 4)), strict=True))
            for text, start, end, confidence in zip(
                *(found[key].numpy().tolist() for key in KEYS), strict=True
            )
        ]
    return answers


def answers_of(model: ExportedModel, questions: Sequence[Question]) -> list[dict[str, Any]]:
    def answer(context: Any, question: Any, entities: Any) -> Mapping[str, Any]:
        signatures = model.loaded.signatures
        if entities.shape[1] and "among_entities" in signatures:
            return signatures["among_entities"](
                context=context, question=question, entities=entities
            )
        return signatures["serving_default"](context=context, question=question)

    return ask(answer, questions)


def predict(
    model: ExportedModel, description: ReadingDescription, settings: PredictSettings
) -> tuple[Questions, list[dict[str, Any]]]:
    """Returns the rows of `--input`, with one for each question, and their answers."""
    source = Source.parse(settings.input, "--input")
    paths = list(splits.reading_files(source).values())[-1]
    if len(paths) > 1 or source.part:
        raise UserError(f"--input must be one whole file, such as {paths[0]}.")
    given = [*splits.given_columns(source, settings)[:2], ""]
    table = formats.read_flat(paths[0], settings.encoding, [*given, *description["columns"]])
    layout = Layout.find(table, given, description["columns"])
    if settings.submission and not (layout.entities is not None and table.all_named("id")):
        raise UserError("--submission: of the reading tasks, only ReCoRD has a submission file.")
    answers = answers_of(model, list(map(layout.asked, table.every_row)))
    if settings.submission:
        ids = (table.value(row, table.all_named("id")[0]) for row in table.every_row)
        rows = [{"idx": idx, "label": one["answer"]} for idx, one in zip(ids, answers, strict=True)]
        write_superglue(Path(settings.submission).expanduser(), CATALOG["superglue/record"], rows)
    return Questions(table, layout.question), answers


def evaluate(
    model: ExportedModel,
    description: ReadingDescription,
    source: Source,
    settings: EvaluateSettings,
    as_trained: DataSettings,
) -> SplitScores:
    """Scores the model's own test split, or else the last of the files that are new to it."""
    given = splits.given_columns(source, settings)
    encoding = settings.encoding or as_trained.encoding
    read = splits.read_published(source, given, encoding, description["columns"])
    if read.fingerprint(as_trained.data_version) == description["data"]:
        data = splits.split_published(source, read, description["columns"], as_trained)
        rows = ScoredRows.of_test_split(data, as_trained)
    else:
        split = next(name for name in ("test", "validation", "train") if name in read.splits)
        rows = ScoredRows.unlearned(
            model, read.splits[split], lambda one: one.content, read.origins[split], read.notes
        )
    answers = [one["answer"] for one in answers_of(model, rows.examples)]
    test, constant = scoring.evaluation_of(rows.examples, answers), description["answers"] or [""]
    return rows.with_scores(scoring.reading_scores(rows.examples, test, constant[0]))
