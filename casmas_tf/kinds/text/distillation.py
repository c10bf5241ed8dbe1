"""Distillation for texts: which examples a teacher is asked about, and how its answers are read."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.holdout import content_key
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.abilities import Student
from casmas_tf.kinds.records import TeacherAnswers
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.data import teacher_files
from casmas_tf.kinds.text.data.augmenting import Texts, altered_copies
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.layouts import FORMS
from casmas_tf.kinds.text.data.questions import read_questions
from casmas_tf.kinds.text.data.splits import BY_THE_TEACHER, Teaching, TextData, column_finder
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.description import described, has_fields, require_plain
from casmas_tf.kinds.text.scoring import evaluate_outputs
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import TeacherSettings

_ROWS_A_SPARE_ONE, _FEWEST_SPARE, _MOST_SPARE = 10, 30, 1000

_log = logging.getLogger(__name__)


class TextStudent(Student):
    """A text task that is about to learn from a teacher."""

    def __init__(self, data: TextData, settings: TeacherSettings) -> None:
        flag = "--unlabelled_texts" if settings.unlabelled_file else "--teacher"
        require_plain(flag, data.target, has_columns=bool(data.splits["train"][0].fields))
        self._data, self._settings = data, settings
        # Files other than the task's may have other column names.
        self._finder = ColumnFinder(
            familiar=data.files["train"].columns, form=data.form, encoding=settings.encoding
        )
        self.extra_examples = self._read_extra_examples() if settings.unlabelled_file else []

    @functools.cached_property
    def unlabelled(self) -> list[Texts]:
        """The extra and the augmented examples, without any that could leak a held-out one."""
        labelled = {example.content for split in self._data.splits.values() for example in split}
        distinct = {content_key(*texts): texts for texts in self.extra_examples if all(texts)}
        extra = [texts for content, texts in distinct.items() if content not in labelled]
        self.note_left_out(len(extra))
        if not self._settings.augment:
            return extra
        seed = derive_seed(self._settings.split_seed, "augment")
        spare = set(self._spare(extra))
        originals = [*self._data.training_texts, *(t for t in extra if t not in spare)]
        copies = altered_copies(originals, self._settings.augment, seed)
        return [*extra, *(texts for texts in copies if content_key(*texts) not in labelled)]

    @property
    def question_count(self) -> int:
        return len(self._questions)

    @property
    def _questions(self) -> list[Texts]:
        return [*self._data.training_texts, *self.unlabelled]

    def read_answers(self, path: Path) -> TeacherAnswers:
        if self._settings.augment:
            raise UserError("--augment needs a model as --teacher: a file cannot answer new texts.")
        answers = teacher_files.read_answers(path, self._finder, self._data.classes, self._all_rows)
        if missing := [texts for texts in self._questions if texts not in answers]:
            raise UserError(
                f"--teacher: {path} has no answer to {len(missing):,} of the examples, such as "
                f"{' / '.join(missing[0])[:200]!r}."
            )
        return {"answers": [answers[texts] for texts in self._questions]}

    def check_teacher(self, model: ExportedModel) -> None:
        teacher, name, data = described(model), self._settings.teacher, self._data
        require_plain("--teacher", Target.of(teacher), has_columns=has_fields(teacher))
        if teacher["form"] != data.form:
            raise UserError(
                f"--teacher: {name} reads {FORMS[teacher['form']]}, but {data.source.name} has "
                f"{FORMS[data.form]}."
            )
        if teacher["classes"] and not data.classes:
            raise UserError(f"--teacher: {name} gives classes, and the task has scores.")
        teacher_files.class_sources(teacher["classes"], data.classes, name)

    def ask(self, model: ExportedModel) -> TeacherAnswers:
        test, classes = self._data.splits["test"], self._data.classes
        asked = [*self._questions, *(example.texts for example in test)]
        _log.info("Asking the teacher about %s examples.", f"{len(asked):,}")
        # Sorting by length saves padding.
        distinct = sorted(set(asked), key=lambda texts: (sum(map(len, texts)), texts))
        sources = teacher_files.class_sources(described(model)["classes"], classes, model.name)
        outputs = {
            texts: teacher_files.in_our_classes(answer["probabilities"], sources)
            if classes
            else [answer["score"]]
            for texts, answer in zip(distinct, answering.answers(model, distinct), strict=True)
        }
        on_test = np.array([outputs[example.texts] for example in test])
        evaluation = evaluate_outputs(self._data.target, test, on_test)
        return {
            "answers": [[float(f"{x:.6g}") for x in outputs[texts]] for texts in self._questions],
            "test": evaluation.scores,
            "test_interval": evaluation.intervals,
        }

    def taught(self, answers: TeacherAnswers) -> TextData:
        settings = self._settings
        record = self.record_of(settings.teacher, len(self.unlabelled), answers)
        outputs = np.array(answers["answers"], np.float32)
        extra = list(itertools.takewhile(set(self.extra_examples).__contains__, self.unlabelled))
        copies = len(self.unlabelled) - len(extra)
        weight, temperature = settings.teacher_weight, settings.teacher_temperature
        teaching = Teaching(self.unlabelled, outputs, weight, temperature, record, copies)
        data = dataclasses.replace(self._data, teaching=teaching)
        spare = self._spare(extra) if answers.get("knows_validation") else []
        return _validated_on(data, teaching, spare, settings.split_seed) if spare else data

    def _spare(self, extra: Sequence[Texts]) -> list[Texts]:
        """Returns the unlabelled examples that can stand in for the validation split."""
        count = min(len(extra) // _ROWS_A_SPARE_ONE, _MOST_SPARE)
        if not self._data.classes or count < _FEWEST_SPARE:
            return []
        return [extra[place] for place in shuffled(len(extra))[:count]]

    def _read_extra_examples(self) -> list[Texts]:
        paths = self.unlabelled_source(self._settings).all_paths()
        rows = read_questions(paths, self._finder).texts
        if rows and len(rows[0]) != len(self._data.training_texts[0]):
            raise UserError("--unlabelled_texts must have as many alternatives as the task has.")
        return rows

    def _all_rows(self) -> list[Texts]:
        """Returns the training rows as `predict` reads them, even those that training drops."""
        source = self._data.source
        if source.synthetic:
            return [*self._data.training_texts, *self.extra_examples]
        finder, files = column_finder(source, self._settings, form=self._data.form), source.files()
        paths = files.get("train") or next(iter(files.values()))
        return [*read_questions(paths, finder).texts, *self.extra_examples]


def _validated_on(
    data: TextData, teaching: Teaching, spare: Sequence[Texts], seed: int
) -> TextData:
    """Trains on the validation rows, and validates on `spare` examples instead.

    A teacher that has learned the validation rows passes their labels on through the texts that are
    like them. They would then flatter the student by many points, and make it too sure. A spare
    example's label is drawn from the teacher's probabilities, so it is as often another than the
    teacher's answer as a true label is.
    """
    train, validation = data.splits["train"], data.splits["validation"]
    of_train, of_unlabelled = np.split(teaching.answers, [len(train)])
    is_spare = np.array(list(map(set(spare).__contains__, teaching.unlabelled)))
    draws = np.random.default_rng(derive_seed(seed, "validation")).random([len(spare), 1])
    places = (of_unlabelled[is_spare].cumsum(axis=1)[:, :-1] < draws).sum(axis=1)
    drawn = [
        Example(first, "".join(others[:1]), data.classes[place], 0, others=tuple(others[1:]))
        for (first, *others), place in zip(
            itertools.compress(teaching.unlabelled, is_spare), places, strict=True
        )
    ]
    of_validation = data.target.memberships([example.label for example in validation])
    teaching = dataclasses.replace(
        teaching,
        unlabelled=list(itertools.compress(teaching.unlabelled, ~is_spare)),
        answers=np.concatenate([of_train, of_validation, of_unlabelled[~is_spare]], dtype="f"),
    )
    return dataclasses.replace(
        data,
        splits={**data.splits, "train": [*train, *validation], "validation": drawn},
        origins={**data.origins, "validation": BY_THE_TEACHER},
        teaching=teaching,
    )
