"""`casmas evaluate` for texts."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from casmas_tf.data.columns import Columns
from casmas_tf.data.labels import MAX_CLASSES, label_key
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS
from casmas_tf.data.tables.writing import check_output, write_sheet
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.text import error_analysis, scoring
from casmas_tf.kinds.text.answering import Answerer, finder_for, warn_of_unread_text
from casmas_tf.kinds.text.data import splits as text_splits
from casmas_tf.kinds.text.data.examples import Example, ExampleFile, fingerprint
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.data.targets import Target, relabel, unknown_labels
from casmas_tf.kinds.text.description import described
from casmas_tf.kinds.trained_model import Answer
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.settings import DataSettings, EvaluateSettings

_ENTAILED, _NOT_ENTAILED = "entailment", "not_entailment"


class NewClasses(TypedDict):
    """The test rows with a label that the model does not know. Each of them counts as an error.

    Attributes:
        labels: The number of rows with each such label.
        examples, old_examples: The number of those rows, and of the others.
        old_test: The scores on the other rows alone.
        auc: How well a low confidence tells the new rows from the others. 50 is chance.
    """

    labels: dict[str, int]
    examples: int
    old_examples: int
    old_test: NotRequired[dict[str, float]]
    auc: NotRequired[float]


class Evaluated(SplitScores, scoring.TextScores):
    """The scores, with those of each class, and the file that `--output` has written."""

    classes: NotRequired[list[error_analysis.ClassScores]]
    new_classes: NotRequired[NewClasses]
    mistakes: NotRequired[dict[str, str | int]]


class _TestSplit(NamedTuple):
    """`target` has the model's classes, and the `rows` may also have the `new_classes`."""

    rows: ScoredRows
    file: ExampleFile
    trivial_answer: str
    target: Target
    new_classes: Sequence[str] = ()


def evaluate(
    model: ExportedModel, source: Source, settings: EvaluateSettings, as_trained: DataSettings
) -> Evaluated:
    """Implements `TrainedModel.evaluate`. `as_trained` splits the data as the model's run did."""
    if settings.output:
        check_output(settings.output, source.all_paths())
    finder = finder_for(model, source, settings)
    if gendered := source.benchmark and source.benchmark.gender_pairs:
        finder = dataclasses.replace(finder, familiar=Columns(group=gendered))
    if source.name == model.card["task"]:
        finder = dataclasses.replace(finder, encoding=settings.encoding or as_trained.encoding)
    reading = settings if settings.was_given("unlabelled") else as_trained
    split = _test_split(source, text_splits.read_source(source, finder, reading), model, as_trained)
    own_data = split.target.metric if source.name == model.card["task"] else ""
    metric = settings.metric or own_data or text_splits.wanted_metric(source, settings)
    target = _with_classes(
        split.target.judged_by(metric, source.name, settings.positive_label), split.new_classes
    )

    pairs = split.rows.examples
    asked = [Question(pair.texts, pair.fields) for pair in pairs]
    warn_of_unread_text(model, asked)
    given = Answerer(model).answers(asked)
    if split.target.classes != tuple(described(model)["classes"]):
        given = list(map(_two_way, given))
    for answer in given if split.new_classes else ():
        answer["probabilities"] |= dict.fromkeys(split.new_classes, 0.0)
    test = scoring.evaluate_answers(target, pairs, given)
    if gendered and pairs[0].group:
        test.scores["gender_parity"] = _parity(pairs, test.examples["predicted"])
    scores = split.rows.with_scores(scoring.text_scores(target, test, split.trivial_answer))
    found = cast(Evaluated, scores)
    if target.classes:
        found["classes"] = error_analysis.class_scores(target, test.examples)
    if split.file.form == "choice":
        found["chance"] = 100 / len(target.classes)
    if split.new_classes:
        found["new_classes"] = _new_classes(target, test, split.new_classes)
    if settings.output:
        sheet = error_analysis.mistake_sheet(target, test.examples, pairs, split.file)
        found["mistakes"] = {"path": str(write_sheet(settings.output, sheet)), "rows": sheet.size}
    return found


def _test_split(
    source: Source, files: Mapping[str, ExampleFile], model: ExportedModel, as_trained: DataSettings
) -> _TestSplit:
    published = [files[split] for split in reversed(SPLITS) if split in files]
    file = next((file for file in published if file.pairs), published[0])
    text_splits.require_examples(file)
    text_splits.warn_of_left_out(published[: published.index(file) + 1])
    if fingerprint(files) == described(model)["data"]:
        # The model's own data: its test rows may be a slice of the file that it trained on.
        data = text_splits.split_examples(source, files, as_trained)
        rows = ScoredRows.of_test_split(data, as_trained)
        return _TestSplit(rows, file, data.trivial_answer, data.target)
    target = Target.of(model.card)
    three_way = {*map(label_key, target.classes)} == {_ENTAILED, "neutral", "contradiction"}
    if three_way and any(label_key(pair.label) == _NOT_ENTAILED for pair in file.pairs):
        target = Target((_ENTAILED, _NOT_ENTAILED), target.metric, _ENTAILED)
    # Further unknown labels are refused: so many must come from the wrong column.
    new = (
        unknown_labels(file, target)[:MAX_CLASSES]
        if target.classes and file.form != "choice"
        else []
    )
    pairs = relabel(file, _with_classes(target, new))
    unread = text_splits.unread_file_notes(source, file)
    rows = ScoredRows.unlearned(model, pairs, lambda one: one.content, Path(file.name).name, unread)
    return _TestSplit(rows, file, target.trivial_answer(rows.examples), target, new)


def _with_classes(target: Target, more: Sequence[str]) -> Target:
    return dataclasses.replace(target, classes=(*target.classes, *more))


def _new_classes(target: Target, test: Evaluation, names: Sequence[str]) -> NewClasses:
    members = target.memberships(test.examples["label"])[:, -len(names) :]
    is_new = members.any(axis=1)
    counts = collections.Counter(dict(zip(names, members.sum(axis=0).tolist(), strict=True)))
    found: NewClasses = {
        "labels": dict(counts.most_common()),
        "examples": int(is_new.sum()),
        "old_examples": int((~is_new).sum()),
    }
    if is_new.all():
        return found
    old = {key: [own[at] for at in np.flatnonzero(~is_new)] for key, own in test.examples.items()}
    old_test = scoring.evaluate_labels(target, old.pop("label"), old.pop("predicted"), **old)
    confidence, _ = scoring.judged(target, test.examples)
    auc = scoring.auc_parts(is_new.astype(int), np.c_[confidence, -confidence]).mean()
    return {**found, "old_test": old_test.scores, "auc": 100 * float(auc)}


def _two_way(answer: Answer) -> Answer:
    """Merges neutral and contradiction into not_entailment, as SuperGLUE does."""
    share = {label_key(name): share for name, share in answer["probabilities"].items()}[_ENTAILED]
    return {
        "label": _ENTAILED if label_key(answer["label"]) == _ENTAILED else _NOT_ENTAILED,
        "probabilities": {_ENTAILED: share, _NOT_ENTAILED: 1 - share},
    }


def _parity(pairs: Sequence[Example], predicted: Sequence[str]) -> float:
    """The share of the groups whose examples all get the same answer."""
    groups = collections.defaultdict(set)
    for pair, answer in zip(pairs, predicted, strict=True):
        groups[pair.group].add(answer)
    return 100 * sum(len(own) == 1 for own in groups.values()) / len(groups)
