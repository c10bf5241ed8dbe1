"""Finds the teacher that `--teacher` names, and gets its answers. A kind's `Student` uses them."""

import abc
import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from casmas_tf import cluster
from casmas_tf.cells.choice import pretrained_name
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.learned import are_learned
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import absolute
from casmas_tf.kinds.abilities import Pretrains, Student, Teachable
from casmas_tf.kinds.records import TeacherAnswers
from casmas_tf.kinds.registry import kind_named, reload_data, require
from casmas_tf.planning.learned_rows import knowing_its_rows
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stage_records import recalled, remembered
from casmas_tf.settings import (
    DataSettings,
    FinalSettings,
    ModelChoice,
    SearchSettings,
    TrainSettings,
    flag_text,
)
from casmas_tf.settings.model import AUTO

SomeSettings = TypeVar("SomeSettings", bound=FinalSettings)
Training = Callable[[FinalSettings, Source], object]
"""Carries out a `train` or `search` run on a source."""

SEARCH = "search:"
"""Begins a `--teacher` that is searched for. The value of its `--embeddings` follows."""

# Any two sets share a few stock phrases. So few rows cannot move a score beyond its interval.
_MOST_LEARNED_SHARE = 0.02
_PASSED_ON = (
    *(field.name for field in dataclasses.fields(DataSettings)),
    *("task_column", "max_tokens", "class_weights", "seed", "distribute"),
    *("checkpoint_seconds", "steps_per_call", "tokenizer", "keep_rare_words"),
)

_log = logging.getLogger(__name__)


class Teacher(abc.ABC):
    """One task's teacher. The constructor finds every mistake that needs no TensorFlow to find.

    Attributes:
        fingerprint: Its name, or a hash that changes if its answers would change.
    """

    def __init__(self, data: Dataset, settings: FinalSettings) -> None:
        self.data, self.settings, self.fingerprint = data, settings, settings.teacher
        self.student = require(data.kind, Teachable, "--teacher").student(data, settings)

    @abc.abstractmethod
    def answers(self, folder: RunFolder, train: Training) -> TeacherAnswers: ...

    def answers_of(self, model: ExportedModel) -> TeacherAnswers:
        """On the same data, only a member with `held_out` outputs has learned those rows."""
        is_same = dict(model.card).get("data") == self.data.fingerprint
        used = (member for member in members_of(model.card) if member["weight"])
        refitted = any(member["choices"].get("held_out") for member in used)
        knows = refitted if is_same else self.learned_count(model, "validation") > 0
        return {**self.student.ask(model), "knows_validation": knows}

    def learned_count(self, model: ExportedModel, split: str) -> int:
        """Returns how many rows of a split the model's run has learned, unless they are few."""
        contents = list(map(self.data.content_of, self.data.splits[split]))
        count = sum(are_learned(contents, knowing_its_rows(model).learned))
        return count if count > _MOST_LEARNED_SHARE * len(contents) else 0


class FileTeacher(Teacher):
    """Answers that were computed elsewhere."""

    def __init__(self, data: Dataset, settings: FinalSettings) -> None:
        super().__init__(data, settings)
        self._answers = self.student.read_answers(absolute(settings.teacher))
        self.fingerprint = _digest(self._answers["answers"])

    def answers(self, folder: RunFolder, train: Training) -> TeacherAnswers:
        return self._answers


class ModelTeacher(Teacher):
    """A run, an export or a zoo entry."""

    def __init__(self, data: Dataset, settings: FinalSettings) -> None:
        super().__init__(data, settings)
        name = settings.teacher
        try:
            self._model = find_model(ModelChoice(model=name, zoo=settings.zoo), data.source.name)
        except UserError as error:
            raise UserError(str(error).replace("--model", "--teacher")) from None
        kind = kind_named(self._model.card["kind"])
        if kind.name != data.kind:
            raise UserError(
                f"--teacher: {name} is for {kind.wording.examples}, but {data.source.name} has "
                f"{kind_named(data.kind).wording.examples}."
            )
        self.student.check_teacher(self._model)
        theirs = kind.description_of(self._model)
        splitting = kind.settings_as_described(theirs).splitting
        resplit = theirs["data"] == data.fingerprint and splitting != settings.splitting
        if resplit and reload_data(data.source, theirs).splits["train"] != data.splits["train"]:
            flags = " ".join(flag_text(*setting) for setting in splitting.items())
            raise UserError(
                f"--teacher: {name} has trained on examples that this run holds out. Split them "
                f"as it did: {flags}."
            )
        if count := self.learned_count(self._model, "test"):
            raise UserError(
                f"--teacher: {name} has learned {count:,} of the {data.sizes['test']:,} test "
                "examples, and could pass their labels on. Test on rows that are new to it."
            )
        self.fingerprint = self._model.card.get("digest") or _digest(self._model.card)

    def answers(self, folder: RunFolder, train: Training) -> TeacherAnswers:
        return cluster.on_chief(self.answers_of, self._model)


class TrainedTeacher(Teacher):
    """A model that is first made in a run of its own, inside the student's run."""

    @abc.abstractmethod
    def run_settings(self, given: dict[str, Any]) -> FinalSettings:
        """Returns the settings of that run, given those that it shares with the student's."""

    def answers(self, folder: RunFolder, train: Training) -> TeacherAnswers:
        run_dir = str(folder.teacher(self.data.source.name))
        given = {name: getattr(self.settings, name) for name in _PASSED_ON}
        given |= {"tasks": str(self.data.source), "threads": folder.threads(self.settings)}
        _log.info("Making the teacher of %s.", self.data.source.name)
        train(self.run_settings({**given, "run_dir": run_dir}).as_replay(), self.data.source)
        return cluster.on_chief(lambda: self.answers_of(find_model(ModelChoice(model=run_dir))))


class PretrainedTeacher(TrainedTeacher):
    """A transformer to fine-tune."""

    def run_settings(self, given: dict[str, Any]) -> FinalSettings:
        if not self.settings.has_default("batch_size"):  # Otherwise its own recipe decides.
            given["batch_size"] = self.settings.batch_size
        return TrainSettings(**given, cell=self.settings.teacher)


class SearchedTeacher(TrainedTeacher):
    """The ensemble of a model search without limits, which may take so many `minutes`."""

    def __init__(self, data: Dataset, settings: FinalSettings, minutes: float) -> None:
        super().__init__(data, settings)
        self._minutes = minutes

    def run_settings(self, given: dict[str, Any]) -> FinalSettings:
        # A flag that is given would be pinned, even with its default value.
        given = {
            name: value for name, value in given.items() if value != getattr(SearchSettings, name)
        }
        if (embeddings := self.settings.teacher.removeprefix(SEARCH)) not in (AUTO, ""):
            given["embeddings"] = embeddings
        given |= {name: getattr(self.settings, name, 0) for name in ("trials", "retrain_epochs")}
        return SearchSettings(**given, minutes=self._minutes)


class Teachers:
    """The teacher of each of a run's tasks. There are none without `--teacher`.

    Args:
        minutes: Those that the user has given the whole run, if any.
    """

    def __init__(
        self, settings: FinalSettings, tasks: Sequence[Dataset], minutes: float = 0.0
    ) -> None:
        if settings.unlabelled_file and len(tasks) > 1:
            raise UserError(
                "--unlabelled_texts is for a run of one task. --augment serves several."
            )
        self._by_task = {
            data.source.name: _teacher(data, settings, minutes / 2 / len(tasks))
            for data in tasks
            if settings.teacher
        }
        self._pretraining = {}
        for data in tasks if settings.unlabelled_file else ():
            if isinstance(kind := kind_named(data.kind), Pretrains):
                path = Student.unlabelled_source(settings).all_paths()[0]
                self._pretraining[data.source.name] = kind.with_unlabelled(
                    data, path, settings.encoding
                )

    @property
    def are_trained(self) -> bool:
        """Whether the run fine-tunes its teachers, under some of its own flags."""
        return any(isinstance(teacher, PretrainedTeacher) for teacher in self._by_task.values())

    @property
    def inputs(self) -> dict[str, str]:
        """The fingerprints of what `--teacher` and `--unlabelled_texts` point to."""
        if self._pretraining:
            return {"unlabelled_texts": _digest([d.unlabelled for d in self._pretraining.values()])}
        if not (teachers := self._by_task.values()):
            return {}
        return {
            "teacher": _digest([one.fingerprint for one in teachers]),
            "unlabelled_texts": _digest([one.student.extra_examples for one in teachers]),
        }

    def teach(self, data: Dataset, folder: RunFolder, train: Training) -> Dataset:
        """Returns the data with its teacher's answers, which the run computes only once."""
        if not (teacher := self._by_task.get(data.source.name)):
            return self._pretraining.get(data.source.name, data)
        path = folder.checkpoints() / f"teacher-{data.source.name}.json"
        # An earlier release let other spellings of the task's rows stay among the unlabelled ones.
        stored = cluster.on_chief(recalled, path, TeacherAnswers)
        if stored and len(stored["answers"]) != teacher.student.question_count:
            cluster.on_chief(path.unlink)
        return teacher.student.taught(
            remembered(path, TeacherAnswers, lambda: teacher.answers(folder, train))
        )


def with_resolved_teacher(settings: SomeSettings) -> SomeSettings:
    """Makes the paths absolute, so that the run resumes from any working directory."""
    teacher, texts = (
        str(absolute(text)) if text and absolute(text).exists() else text
        for text in (settings.teacher, settings.unlabelled_file)
    )
    teacher = pretrained_name(teacher) or teacher
    return dataclasses.replace(settings, teacher=teacher, unlabelled_texts=texts, extra_pairs="")


def with_own_teacher(settings: SearchSettings) -> SearchSettings:
    """Under a limit, unlabelled texts ask for a teacher that has none."""
    has_limit = settings.max_weights or settings.max_latency_ms
    if settings.teacher or not (has_limit and settings.unlabelled_file):
        return settings
    return dataclasses.replace(settings, teacher=SEARCH + settings.embeddings)


def without_needless_teacher(settings: SearchSettings, tasks: Sequence[Dataset]) -> SearchSettings:
    """Undoes `with_own_teacher` for a kind that learns from unlabelled texts by itself."""
    pretrain = all(isinstance(kind_named(data.kind), Pretrains) for data in tasks)
    is_needless = pretrain and settings.teacher.startswith(SEARCH)
    return dataclasses.replace(settings, teacher="") if is_needless else settings


def _teacher(data: Dataset, settings: FinalSettings, minutes: float) -> Teacher:
    if settings.teacher.startswith(SEARCH):
        return SearchedTeacher(data, settings, minutes)
    if pretrained_name(settings.teacher):
        return PretrainedTeacher(data, settings)
    return (FileTeacher if absolute(settings.teacher).is_file() else ModelTeacher)(data, settings)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
