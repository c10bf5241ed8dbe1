"""Distillation for tagging: a teacher tags unlabelled sentences, which join the training split."""

import dataclasses
import logging
from pathlib import Path

from casmas_tf.data.holdout import content_key
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import as_record
from casmas_tf.kinds.abilities import Student
from casmas_tf.kinds.records import TeacherAnswers
from casmas_tf.kinds.tagging import scoring
from casmas_tf.kinds.tagging.answering import read_input, tagged
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.settings import ColumnSettings, TeacherSettings

_log = logging.getLogger(__name__)


class TaggingStudent(Student):
    """An export gives tags and no probabilities, so the student takes its tags for true ones."""

    def __init__(self, data: TaggingData, settings: TeacherSettings) -> None:
        if not settings.unlabelled_file:
            raise UserError("A --teacher of tags needs --unlabelled_texts to tag.")
        self._data, self._name = data, settings.teacher
        columns = ColumnSettings(encoding=settings.encoding)
        source = self.unlabelled_source(settings)
        self.extra_examples = read_input(source, columns, data.options.text_column).asked
        distinct = {content_key("".join(asked)): asked for asked in self.extra_examples}
        known = {"", *(one.content for split in data.splits.values() for one in split)}
        self._asked = [asked for content, asked in distinct.items() if content not in known]
        self.note_left_out(len(self._asked))

    @property
    def question_count(self) -> int:
        return len(self._asked)

    def read_answers(self, path: Path) -> TeacherAnswers:
        raise UserError(f"A --teacher of tags must be a model. Add the rows of {path} to --tasks.")

    def check_teacher(self, model: ExportedModel) -> None:
        teacher = as_record(model.card, TaggingDescription, model.path)
        if unknown := sorted({*teacher["tags"]} - {*self._data.tags}):
            raise UserError(f"--teacher: {self._name} gives {unknown[0]}, which the task lacks.")

    def ask(self, model: ExportedModel) -> TeacherAnswers:
        _log.info("Asking the teacher about %s sentences.", f"{len(self._asked):,}")
        data, answers = self._data, tagged(model, self._asked)
        test, places = data.splits["test"], {tag: at for at, tag in enumerate(data.tags)}
        predicted = [answer["tags"] for answer in tagged(model, [one.tokens for one in test])]
        evaluation = scoring.evaluation_of(test, predicted, data.has_spans)
        return {
            "answers": [[places[tag] for tag in answer["tags"]] for answer in answers],
            "tokens": [answer["tokens"] for answer in answers],
            "test": evaluation.scores,
            "test_interval": evaluation.intervals,
        }

    def taught(self, answers: TeacherAnswers) -> TaggingData:
        data = self._data
        added = [
            Sentence(tuple(tokens), tuple(data.tags[int(at)] for at in places), self._name)
            for tokens, places in zip(answers["tokens"], answers["answers"], strict=True)
            if tokens
        ]
        splits = {**data.splits, "train": [*data.splits["train"], *added]}
        record = self.record_of(self._name, len(added), answers)
        return dataclasses.replace(data, splits=splits, teacher=record)
