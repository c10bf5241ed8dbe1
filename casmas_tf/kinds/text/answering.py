"""`evaluate` and `predict` with an exported model of texts."""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tqdm

from casmas_tf.cells.choice import has_encoder
from casmas_tf.data.catalog import CATALOG, named_like
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.labels import label_key
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS
from casmas_tf.data.words import words_of
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import Scores, SplitScores
from casmas_tf.kinds.text.data import notes
from casmas_tf.kinds.text.data import splits as text_splits
from casmas_tf.kinds.text.data.examples import Example, ExampleFile, fingerprint
from casmas_tf.kinds.text.data.questions import Questions, read_questions
from casmas_tf.kinds.text.data.submissions import Submission
from casmas_tf.kinds.text.data.targets import Target, relabel
from casmas_tf.kinds.text.description import described, exported_words
from casmas_tf.kinds.text.scoring import evaluate_answers, text_scores
from casmas_tf.settings import (
    ColumnSettings,
    DataSettings,
    EvaluateSettings,
    InputSettings,
    PredictSettings,
)

Answer = dict[str, Any]
"""A `label` with its class `probabilities`, or a `score`."""

_ENTAILED, _NOT_ENTAILED = "entailment", "not_entailment"
_ANSWER_KEYS = ("label", "probabilities", "score")

_log = logging.getLogger(__name__)


class _TestSplit(NamedTuple):
    pairs: Sequence[Example]
    origin: str
    trivial_answer: str
    chose_the_model: bool
    target: Target


def evaluate(
    model: ExportedModel, source: Source, settings: EvaluateSettings, as_trained: DataSettings
) -> SplitScores:
    """Implements `Kind.evaluate`. `as_trained` splits the data as the model's run did."""
    finder = _finder(model, source, settings)
    if gendered := source.benchmark and source.benchmark.gender_pairs:
        finder = dataclasses.replace(finder, familiar=Columns(group=gendered))
    if source.name == model.card["task"]:
        finder = dataclasses.replace(finder, encoding=settings.encoding or as_trained.encoding)
    reading = settings if settings.was_given("unlabelled") else as_trained
    split = _test_split(source, text_splits.read_source(source, finder, reading), model, as_trained)
    own_data = split.target.metric if source.name == model.card["task"] else ""
    metric = settings.metric or own_data or text_splits.wanted_metric(source, settings)
    target = split.target.judged_by(metric, source.name, settings.positive_label)

    _warn_of_unread_text(model, [pair.texts for pair in split.pairs])
    given = answers(model, [pair.texts for pair in split.pairs])
    if target.classes != tuple(described(model)["classes"]):
        given = list(map(_two_way, given))
    test = evaluate_answers(target, [pair.label for pair in split.pairs], given)
    if gendered and split.pairs[0].group:
        test.scores["gender_parity"] = _parity(split.pairs, test.examples["predicted"])
    scores: Scores = text_scores(target, test, split.trivial_answer)
    return {
        "examples": {"test": len(split.pairs)},
        "origins": {"test": split.origin},
        "selected_on_test": split.chose_the_model,
        **scores,
    }


def predict(model: ExportedModel, settings: PredictSettings) -> list[Answer]:
    """Answers each row of `--input`, and writes a benchmark submission if one is asked for."""
    source, submission = Source.parse(settings.input, "--input"), None
    if settings.submission:
        beside = source.path.parent.name if source.path else ""
        benchmark = source.benchmark or CATALOG.get(named_like(beside, model.card["task"]))
        folder = Path(settings.submission).expanduser()
        submission = Submission(folder, benchmark, described(model)["classes"])
    texts, ids = questions(model, settings)
    _warn_of_unread_text(model, texts)
    rows = [
        {**{f"input_{k}" if k in _ANSWER_KEYS else k: v for k, v in own.items()}, **answer}
        for own, answer in zip(ids, answers(model, texts), strict=True)
    ]
    if submission:
        submission.write(rows)
    return rows


def questions(model: ExportedModel, settings: InputSettings) -> Questions:
    """Reads the texts and the id columns of `--input`."""
    source = Source.parse(settings.input, "--input")
    if source.synthetic or source.part:
        raise UserError("--input must be a whole file, a task's folder or a catalog name.")
    files = source.files()
    if "test" not in files and len(files) > 1:
        raise UserError(f"--input: {settings.input} has no test file. Name one of its files.")
    paths = files.get("test") or next(iter(files.values()))
    return read_questions(paths, _finder(model, source, settings), settings.id_columns)


def _finder(model: ExportedModel, source: Source, settings: ColumnSettings) -> ColumnFinder:
    form = described(model)["form"]
    return text_splits.column_finder(source, settings, Columns.of(model.card), form)


def _test_split(
    source: Source, files: Mapping[str, ExampleFile], model: ExportedModel, as_trained: DataSettings
) -> _TestSplit:
    if fingerprint(files) == described(model)["data"]:
        # The model's own data: its test rows may be a slice of the file that it trained on.
        data = text_splits.split_examples(source, files, as_trained)
        test, origin = data.splits["test"], data.origins["test"]
        return _TestSplit(test, origin, data.trivial_answer, data.selects_on_test, data.target)
    published = [files[split] for split in reversed(SPLITS) if split in files]
    file = next((file for file in published if file.pairs), published[0])
    text_splits.require_examples(file)
    text_splits.warn_of_left_out([file])
    target = Target.of(model.card)
    three_way = {*map(label_key, target.classes)} == {_ENTAILED, "neutral", "contradiction"}
    if three_way and any(label_key(pair.label) == _NOT_ENTAILED for pair in file.pairs):
        target = Target((_ENTAILED, _NOT_ENTAILED), target.metric, _ENTAILED)
    pairs = relabel(file, target)
    return _TestSplit(pairs, Path(file.name).name, target.trivial_answer(pairs), False, target)


def answers(model: ExportedModel, texts: Sequence[Sequence[str]]) -> list[Answer]:
    """Returns the export's answer to each example."""
    wanted = described(model)["texts"]
    if texts and len(texts[0]) != wanted:
        raise UserError(
            f"{model.path} chooses among {wanted - 1} alternatives, but the file has "
            f"{len(texts[0]) - 1}."
        )
    from casmas_tf.kinds.text.model.signatures import answer_rows

    rows = answer_rows(model.loaded, texts)
    given = list(tqdm.tqdm(rows, "predict", len(texts), unit=" rows", delay=5, mininterval=2))
    numbers = (one["probabilities"].values() if "label" in one else [one["score"]] for one in given)
    if not all(math.isfinite(sum(own)) for own in numbers):
        raise model.diverged()
    return given


def _warn_of_unread_text(model: ExportedModel, examples: Sequence[Sequence[str]]) -> None:
    description, texts = described(model), [text for example in examples for text in example]
    split = functools.partial(words_of, version=description.get("tokenizer", 1))
    found = notes.cutting_notes(texts, split, description["max_tokens"])
    learned_words = "encoder" not in description and "token_table" not in description
    if learned_words and has_encoder(model.card["cell"]):
        found += notes.unknown_word_notes(texts, split, set(exported_words(model)))
    for note in found:
        _log.warning("%s", note)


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
