"""Sentence pairs, for the commands."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import tqdm

from casmas_tf.data import pair_task
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.pair_task import PairData
from casmas_tf.data.pairs import Pair, PairFile, fingerprint, pairs_fingerprint, read_unlabelled
from casmas_tf.data.sources import SPLITS, Source
from casmas_tf.experiments.kind import Description, Kind, Record, length_record, score_record
from casmas_tf.experiments.models import ExportedModel
from casmas_tf.metrics.evaluation import Evaluation, evaluate_labels
from casmas_tf.settings import (
    DataSettings,
    EvaluateSettings,
    InspectSettings,
    ModelSettings,
    PredictSettings,
    TaskSettings,
)

if TYPE_CHECKING:
    from casmas_tf.tasks.task import Task

_ROWS_NAMED = 20


class _TestSplit(NamedTuple):
    pairs: Sequence[Pair]
    origin: str
    majority_class: str
    chose_the_model: bool


class PairKind(Kind[PairData]):
    def check(self, source: Source, settings: TaskSettings, like: Description | None) -> None:
        """Fails unless the files have the columns of pairs."""
        pair_task.read_source(source, pair_task.column_finder(settings, _columns(like)))

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> PairData:
        return pair_task.load_pairs(source, settings, _columns(like))

    def warn_of_left_out(self, data: PairData) -> None:
        pair_task.warn_of_left_out(data.files.values())

    def describe(self, data: PairData, settings: ModelSettings) -> Record:
        from casmas_tf.tasks.pairs.task import describe_pairs

        return describe_pairs(data, settings)

    def task_type(self) -> Callable[..., "Task"]:
        from casmas_tf.tasks.pairs.task import PairTask

        return PairTask

    def examples_header(self, data: PairData) -> Record:
        prints = {name: pairs_fingerprint(data.splits[name]) for name in ("validation", "test")}
        return {"classes": data.classes, "fingerprints": prints}

    def test_scores(self, data: PairData, test: Evaluation) -> Record:
        return _scores(test, data.majority_class)

    def inspect(self, source: Source, settings: InspectSettings) -> Record:
        data, max_tokens = self.load(source, settings, None), settings.max_tokens
        counts = {
            split: collections.Counter(pair.label for pair in pairs)
            for split, pairs in data.splits.items()
        }
        training = data.splits["train"]
        return {
            "kind": data.kind,
            "examples": {split: len(pairs) for split, pairs in data.splits.items()},
            "origins": dict(data.origins),
            "labels": {s: {name: counts[s][name] for name in data.classes} for s in counts},
            "max_tokens": max_tokens,
            "lengths": {
                "first": _lengths([pair.first for pair in training], max_tokens),
                "second": _lengths([pair.second for pair in training], max_tokens),
            },
            "files": [_file_record(file) for file in data.files.values() if not source.synthetic],
        }

    def evaluate(self, model: ExportedModel, source: Source, settings: EvaluateSettings) -> Record:
        finder = pair_task.column_finder(settings, _columns(model.card))
        files = pair_task.read_source(source, finder)
        pairs, origin, majority, selected_on_test = self._test_split(source, files, model)
        answers = _classify(model, [pair.first for pair in pairs], [pair.second for pair in pairs])
        test = evaluate_labels([pair.label for pair in pairs], [one["label"] for one in answers])
        return {
            "examples": {"test": len(pairs)},
            "origins": {"test": origin},
            "selected_on_test": selected_on_test,
            **_scores(test, majority),
        }

    def predict(self, model: ExportedModel, path: Path, settings: PredictSettings) -> list[Record]:
        given = Columns(settings.first_column, settings.second_column)
        texts = read_unlabelled(path, ColumnFinder(given, _columns(model.card)))
        return list(_classify(model, *texts))

    def _test_split(
        self, source: Source, files: Mapping[str, PairFile], model: ExportedModel
    ) -> _TestSplit:
        if fingerprint(files) == model.card["data"]:
            # The model's own data: its test rows may be a slice of the file that it trained on.
            data = pair_task.split_pairs(
                source, files, self.settings_as_described(source, model.card)
            )
            return _TestSplit(
                data.splits["test"], data.origins["test"], data.majority_class, data.selects_on_test
            )
        published = [files[split] for split in reversed(SPLITS) if split in files]
        file = next((file for file in published if file.pairs), published[0])
        pair_task.require_pairs(file)
        pair_task.warn_of_left_out([file])
        pairs = pair_task.relabel(file, model.card["classes"])
        return _TestSplit(pairs, Path(file.name).name, pair_task.most_frequent_label(pairs), False)


def _columns(description: Description | None) -> Columns:
    return Columns(**(description or {}).get("columns", {}))


def _scores(test: Evaluation, majority_class: str) -> Record:
    labels = test.examples["label"]
    majority = evaluate_labels(labels, [majority_class] * len(labels))
    return score_record("accuracy", test, majority_class, majority.scores)


def _classify(
    model: ExportedModel, first: Sequence[str], second: Sequence[str]
) -> Iterator[Record]:
    from casmas_tf.tasks.pairs.serving import classify_rows

    answers = classify_rows(model.load(), first, second)
    yield from tqdm.tqdm(
        answers, "predict", total=len(first), unit=" pairs", delay=5, mininterval=2
    )


def _file_record(file: PairFile) -> Record:
    return {
        "path": file.name,
        "columns": dataclasses.asdict(file.columns),
        "pairs": len(file.pairs),
        "left_out": {
            reason: {"count": len(rows), "first_lines": list(rows[:_ROWS_NAMED])}
            for reason, rows in file.left_out.items()
        },
    }


def _lengths(texts: Sequence[str], max_tokens: int) -> dict[str, float]:
    from casmas_tf.features.words import tokenize

    return length_record(tokenize(texts).row_lengths().numpy().tolist(), max_tokens)
