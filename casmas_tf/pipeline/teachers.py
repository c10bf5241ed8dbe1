"""What `--teacher` names, and its answers to a task's training examples."""

import abc
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from casmas_tf import cluster
from casmas_tf.cells.choice import pretrained_name
from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.files import absolute
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.data import splits as text_splits
from casmas_tf.kinds.text.data import teacher_files
from casmas_tf.kinds.text.data.augmenting import Texts, altered_copies
from casmas_tf.kinds.text.data.layouts import FORMS
from casmas_tf.kinds.text.data.questions import read_questions
from casmas_tf.kinds.text.data.splits import Teaching, TextData
from casmas_tf.kinds.text.scoring import evaluate_labels
from casmas_tf.pipeline import task_building
from casmas_tf.pipeline.model_lookup import ExportedModel, find_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stage_records import remembered
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import DataSettings, FinalSettings, ModelChoice, TrainSettings, flag_text

SomeSettings = TypeVar("SomeSettings", bound=FinalSettings)
_PASSED_ON = (
    *(field.name for field in dataclasses.fields(DataSettings)),
    *("max_tokens", "class_weights", "batch_size", "seed", "threads", "distribute"),
    *("checkpoint_seconds", "steps_per_call"),
)

_log = logging.getLogger(__name__)


class Teacher(abc.ABC):
    """That of one task. Making it finds the mistakes that can be found without TensorFlow.

    Attributes:
        fingerprint: Changes when its answers would.
    """

    fingerprint: str

    def __init__(self, data: TextData, settings: FinalSettings) -> None:
        self.data, self.settings = data, settings
        self.extra = self._extra_rows() if settings.extra_pairs else []

    @abc.abstractmethod
    def record(self, folder: RunFolder) -> dict[str, Any]:
        """Its `answers` to the `examples`, and what else is known of it."""

    @functools.cached_property
    def unlabelled(self) -> list[Texts]:
        """None of them is a labelled example, so none can give away a held-out one."""
        known = {pair.texts for pairs in self.data.splits.values() for pair in pairs}
        extra = [texts for texts in dict.fromkeys(self.extra) if all(texts) and texts not in known]
        if left_out := len(self.extra) - len(extra):
            _log.info("Left out %d of --extra_pairs: empty, repeated or in the task.", left_out)
        if not self.settings.augment:
            return extra
        seed = derive_seed(self.settings.split_seed, "augment")
        copies = altered_copies([*self.data.training_texts, *extra], self.settings.augment, seed)
        return [*extra, *(texts for texts in copies if texts not in known)]

    @property
    def examples(self) -> list[Texts]:
        return [*self.data.training_texts, *self.unlabelled]

    def teach(self, folder: RunFolder) -> TextData:
        """The task with the answers. The run keeps them, so they are computed once."""
        path = folder.checkpoints() / f"teacher-{self.data.source.name}.json"
        record = remembered(path, lambda: self.record(folder))
        teaching = Teaching(
            self.unlabelled,
            np.array(record.pop("answers"), np.float32),
            self.settings.teacher_weight,
            self.settings.teacher_temperature,
            {"name": self.settings.teacher, "unlabelled": len(self.unlabelled), **record},
        )
        return dataclasses.replace(self.data, teaching=teaching)

    @property
    def finder(self) -> ColumnFinder:
        """For other files than the task's, whose columns may have other names."""
        return ColumnFinder(familiar=self.data.files["train"].columns, form=self.data.form)

    def _extra_rows(self) -> list[Texts]:
        files = Source.parse(self.settings.extra_pairs, "--extra_pairs")
        if files.path is None or not files.path.is_file():
            raise UserError(f"--extra_pairs must be a file, but is {self.settings.extra_pairs}.")
        rows = read_questions([files.path], self.finder).texts
        if rows and len(rows[0]) != len(self.data.training_texts[0]):
            raise UserError("--extra_pairs must have as many alternatives as the task has.")
        return rows


class FileTeacher(Teacher):
    def __init__(self, data: TextData, settings: FinalSettings) -> None:
        super().__init__(data, settings)
        if settings.augment:
            raise UserError("--augment needs a model as --teacher: a file cannot answer new texts.")
        path = absolute(settings.teacher)
        found = teacher_files.read_answers(path, self.finder, data.classes, self._in_order)
        if missing := [texts for texts in self.examples if texts not in found]:
            raise UserError(
                f"--teacher: {path} has no answer to {len(missing):,} of the examples, such as "
                f"{' / '.join(missing[0])[:200]!r}."
            )
        self._answers = [found[texts] for texts in self.examples]
        self.fingerprint = _digest(self._answers)

    def record(self, folder: RunFolder) -> dict[str, Any]:
        return {"answers": self._answers}

    def _in_order(self) -> list[Texts]:
        """As `predict` reads them, with the rows that training leaves out."""
        source = self.data.source
        if source.synthetic:
            return [*self.data.training_texts, *self.extra]
        finder = text_splits.column_finder(source, self.settings, form=self.data.form)
        files = source.files()
        paths = files.get("train") or next(iter(files.values()))
        return [*read_questions(paths, finder).texts, *self.extra]


class ModelTeacher(Teacher):
    def __init__(self, data: TextData, settings: FinalSettings) -> None:
        super().__init__(data, settings)
        self._model = self._found(settings.teacher)
        card = self._model.card
        if card["kind"] != "pairs" or card.get("form", "pair") != data.form:
            reads = FORMS[card.get("form", "pair")] if card["kind"] == "pairs" else "clips"
            raise UserError(
                f"--teacher: {settings.teacher} reads {reads}, but {data.source.name} has "
                f"{FORMS[data.form]}."
            )
        if card["classes"] and not data.classes:
            raise UserError(
                f"--teacher: {settings.teacher} gives classes, and the task has scores."
            )
        teacher_files.class_sources(card["classes"], data.classes, settings.teacher)
        if card["data"] == data.fingerprint and card["splitting"] != settings.splitting:
            theirs = task_building.reload_data(data.source, card)
            if theirs.splits != data.splits:
                flags = " ".join(flag_text(*setting) for setting in card["splitting"].items())
                raise UserError(
                    f"--teacher: {settings.teacher} has trained on examples that this run holds "
                    f"out. Split them as it did: {flags}."
                )
        self.fingerprint = card.get("digest") or _digest(card)

    def record(self, folder: RunFolder) -> dict[str, Any]:
        return cluster.on_chief(_answered, self._model, self.data, self.examples)

    def _found(self, name: str) -> ExportedModel:
        try:
            return find_model(ModelChoice(model=name, zoo=self.settings.zoo), self.data.source.name)
        except UserError as error:
            raise UserError(str(error).replace("--model", "--teacher")) from None


class PretrainedTeacher(Teacher):
    """It is fine-tuned in a run of its own, inside the student's."""

    def __init__(self, data: TextData, settings: FinalSettings) -> None:
        super().__init__(data, settings)
        self.fingerprint = settings.teacher

    def record(self, folder: RunFolder) -> dict[str, Any]:
        from casmas_tf.commands.train import run_train

        own = folder.teacher(self.data.source.name)
        given = {name: getattr(self.settings, name) for name in _PASSED_ON}
        given |= {"tasks": str(self.data.source), "threads": folder.threads(self.settings)}
        _log.info("Fine-tuning the teacher on %s.", self.data.source.name)
        run_train(TrainSettings(**given, cell=self.settings.teacher, run_dir=str(own)))
        return cluster.on_chief(
            lambda: _answered(find_model(ModelChoice(model=str(own))), self.data, self.examples)
        )


@dataclasses.dataclass(frozen=True)
class Teachers:
    """The teacher of each of a run's tasks, or none at all."""

    by_task: Mapping[str, Teacher]

    @classmethod
    def of(cls, settings: FinalSettings, tasks: Sequence[task_building.Data]) -> "Teachers":
        if not settings.teacher:
            return cls({})
        if settings.extra_pairs and len(tasks) > 1:
            raise UserError("--extra_pairs is for a run of one task. --augment serves several.")
        kind: Any = FileTeacher if absolute(settings.teacher).is_file() else ModelTeacher
        kind = PretrainedTeacher if pretrained_name(settings.teacher) else kind
        for data in tasks:
            if not isinstance(data, TextData):
                raise UserError(f"--teacher is for texts, and {data.source.name} has clips.")
        return cls({data.source.name: kind(data, settings) for data in tasks})

    @property
    def inputs(self) -> dict[str, str]:
        """The fingerprints of what the flags point to."""
        teachers = self.by_task.values()
        if not teachers:
            return {}
        return {
            "teacher": _digest([one.fingerprint for one in teachers]),
            "extra_pairs": _digest([one.extra for one in teachers]),
        }

    def teach(
        self, tasks: Sequence[task_building.Data], folder: RunFolder
    ) -> Sequence[task_building.Data]:
        if not self.by_task:
            return tasks
        return [self.by_task[data.source.name].teach(folder) for data in tasks]


def with_resolved_teacher(settings: SomeSettings) -> SomeSettings:
    """Paths that mean the same from any working directory."""
    teacher, extra = (
        str(absolute(text)) if text and absolute(text).exists() else text
        for text in (settings.teacher, settings.extra_pairs)
    )
    teacher = pretrained_name(teacher) or teacher
    return dataclasses.replace(settings, teacher=teacher, extra_pairs=extra)


def _answered(model: ExportedModel, data: TextData, examples: Sequence[Texts]) -> dict[str, Any]:
    """With its test score, which is reported and chooses nothing."""
    test, classes = data.splits["test"], data.classes
    asked = [*examples, *(pair.texts for pair in test)]
    _log.info("Asking the teacher about %s examples.", f"{len(asked):,}")
    distinct = sorted(set(asked), key=lambda texts: (sum(map(len, texts)), texts))  # Less padding.
    sources = teacher_files.class_sources(model.card["classes"], classes, model.name)
    found = {
        texts: teacher_files.in_our_classes(one["probabilities"], sources)
        if classes
        else [one["score"]]
        for texts, one in zip(distinct, answering.answers(model, distinct), strict=True)
    }
    tested = [found[pair.texts] for pair in test]
    labels: list[Any] = [pair.label if classes else float(pair.label) for pair in test]
    guesses = [classes[int(np.argmax(one))] if classes else one[0] for one in tested]
    scores = evaluate_labels(data.target, labels, guesses, probabilities=tested)
    return {
        "answers": [[float(f"{share:.6g}") for share in found[texts]] for texts in examples],
        "test": scores.scores,
        "test_interval": scores.intervals,
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
