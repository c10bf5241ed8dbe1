"""The answers of an exported model of texts."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casmas_tf.bars import Bar
from casmas_tf.cells.choice import LINEAR_TOKENS, has_encoder
from casmas_tf.cells.member_types import LINEAR_MODEL
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.sources import Source
from casmas_tf.data.words import words_of
from casmas_tf.errors import UserError
from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.text.batching import batches_of
from casmas_tf.kinds.text.confidence import chosen_classes, confidences
from casmas_tf.kinds.text.data import notes
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.data.splits import column_finder
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.description import described, further_columns
from casmas_tf.kinds.trained_model import Answer
from casmas_tf.pictures.files import Picture, Pictures
from casmas_tf.settings import ColumnSettings

ROWS_APART = "rows_apart"
"""An export with this attribute answers each row of a batch as it would alone."""

_ROWS_A_CALL = 256

_log = logging.getLogger(__name__)


class Answerer:
    """Asks an export, and turns its probabilities into decisions.

    Args:
        top_k: How many classes an answer names. The further ones are `label_2` and so on.
        threshold: If it is above 0, an answer says whether it is `unsure`.

    Attributes:
        keys: The keys of every answer, in order.
    """

    def __init__(self, model: ExportedModel, top_k: int = 1, threshold: float = 0.0) -> None:
        self._model, self._description = model, described(model)
        self._target, self._threshold = Target.of(self._description), threshold
        classes = self._target.classes
        if not classes and (top_k > 1 or threshold):
            raise UserError(
                f"--top_k and --threshold are for classes, and {model.path} gives scores."
            )
        self._ranks = range(2, min(top_k, len(classes)) + 1)
        others = [f"{key}_{rank}" for rank in self._ranks for key in ("label", "confidence")]
        unsure = ["unsure"] if threshold else []
        self.keys = ["label", "confidence", *unsure, *others] if classes else ["score"]

    def outputs(self, questions: Iterable[Question]) -> Iterator[np.ndarray]:
        """Yields the probabilities or the scores of one batch after another."""
        wanted = self._description["texts"]
        for batch in batches_of(questions, lambda one: one.texts, _ROWS_A_CALL):
            if len(batch[0].texts) != wanted:
                raise UserError(
                    f"{self._model.path} chooses among {wanted - 1} alternatives, but the file has "
                    f"{len(batch[0].texts) - 1}."
                )
            if self._model.client:
                found = np.array([_ask_client(self._model.client, one) for one in batch])
            else:
                groups = self._groups(batch)
                parts = [self.ask([batch[at] for at in group]) for group in groups]
                found = np.concatenate(parts)[np.argsort(np.concatenate(groups))]
            if not np.isfinite(found).all():
                raise self._model.diverged()
            yield found

    def ask(self, questions: Sequence[Question]) -> np.ndarray:
        """Calls the export once. Returns probabilities [questions, classes] or scores."""
        import tensorflow as tf

        first, *others = zip(*(question.texts for question in questions), strict=True)
        inputs: dict[str, Any] = {"first" if others else "text": first}
        if len(others) == 1:
            inputs["second"] = others[0]
        elif others:
            inputs["choices"] = list(zip(*others, strict=True))
        numeric, categorical = further_columns(self._description)
        if numeric:
            inputs["numbers"] = [_numbers(one.fields[: len(numeric)]) for one in questions]
        if categorical:
            inputs["categories"] = [q.fields[len(numeric) :][: len(categorical)] for q in questions]
        if "pictures" in self._description:
            read = functools.cache(_picture_file)
            inputs["image"] = [read(question.fields[-1]) for question in questions]
        tensors = {name: tf.constant(values) for name, values in inputs.items()}
        return self._serve(**tensors)["probabilities" if self._target.classes else "score"].numpy()

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """Marks the classes that make up each row's answer."""
        return chosen_classes(self._target, probabilities, self._description.get("thresholds", ()))

    def decisions(self, outputs: np.ndarray) -> Iterator[Sequence[Any]]:
        """Returns the values of the `keys` for each row of a batch."""
        if not self._target.classes:
            return zip(_short(outputs), strict=True)
        chosen = self.chosen(outputs)
        confidence = _short(confidences(self._target, outputs, chosen))
        columns: list[Sequence[Any]] = [self._target.labels_of(chosen), confidence]
        if self._threshold:
            columns.append([one < self._threshold for one in confidence])
        others = np.where(chosen, -1, outputs)
        order = np.argsort(-others, axis=1, kind="stable")[:, : len(self._ranks)]
        for places in order.T:  # A row that has nearly all labels has no runner-up left.
            shares = _short(others[np.arange(len(others)), places])
            names = [self._target.classes[place] for place in places]
            columns += [
                [one if share >= 0 else None for one, share in zip(own, shares, strict=True)]
                for own in (names, shares)
            ]
        return zip(*columns, strict=True)

    def answers(self, questions: Sequence[Question]) -> list[Answer]:
        """Returns each question's decision, with a classifier's `probabilities`."""
        found, classes = list[Answer](), self._target.classes
        for outputs in self.outputs(self.counted(questions)):
            for shares, values in zip(outputs, self.decisions(outputs), strict=True):
                found.append(dict(zip(self.keys, values, strict=True)))
                if classes:
                    found[-1]["probabilities"] = dict(zip(classes, _short(shares), strict=True))
        return found

    def counted(self, questions: Sequence[Question]) -> Iterable[Question]:
        """Returns the questions in a progress bar."""
        _ = self._model.client or self._model.loaded  # Loading would spoil the bar's estimate.
        return Bar(questions, "predict", unit=" rows", delay=5)

    @functools.cached_property
    def _serve(self) -> Any:
        return self._model.loaded.signatures["serving_default"]

    @functools.cached_property
    def reads_padding(self) -> bool:
        """In an export of casmas 0.2.0, the `similarity` flag reads the padding of the batch."""
        members = (member for member in members_of(self._model.card) if member["weight"])
        has_flag = any(member["choices"].get("similarity") for member in members)
        is_paired = self._description["texts"] > 1
        return has_flag and is_paired and not hasattr(self._model.loaded, ROWS_APART)

    def _groups(self, questions: Sequence[Question]) -> list[list[int]]:
        """Returns the positions of the questions that are asked in one call."""
        if backbone := self._description.get("backbone"):
            # Its attention takes the square of the longest text's tokens, which are at most bytes.
            sizes = (len("".join(one.texts).encode(errors="replace")) for one in questions)
            texts, most = self._description["texts"], backbone["max_tokens"]
            return list(batches_by_length([texts * min(size, most) for size in sizes]))
        if questions[1:] and self.reads_padding:
            return self._of_equal_length(questions)
        return [list(range(len(questions)))]

    def _of_equal_length(self, questions: Sequence[Question]) -> list[list[int]]:
        """Returns groups of questions whose longest texts have equally many tokens."""
        from casmas_tf.preprocessing.words import tokenize

        description, groups = self._description, np.arange(len(questions))
        if "encoder" not in description and description["form"] != "marked":
            texts = [text for question in questions for text in question.texts]
            lengths = tokenize(texts, version=description["tokenizer"]).row_lengths().numpy()
            groups = np.minimum(
                lengths.reshape(len(questions), -1).max(1), description["max_tokens"]
            )
        return [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]


def answers(model: ExportedModel, texts: Iterable[Sequence[str]]) -> list[Answer]:
    """Returns the answer to each example, for a model that reads nothing but texts."""
    return Answerer(model).answers([Question(tuple(own)) for own in texts])


def finder_for(model: ExportedModel, source: Source, settings: ColumnSettings) -> ColumnFinder:
    """Returns what finds the model's columns in a source's files."""
    description = described(model)
    finder = column_finder(source, settings, Columns.of(description), description["form"])
    numeric, categorical = further_columns(description)
    version = description["splitting"]["data_version"]
    return dataclasses.replace(
        finder, numeric=numeric, categorical=categorical, data_version=version
    )


def warn_of_unread_text(model: ExportedModel, questions: Sequence[Question]) -> None:
    """Logs a warning if most of the text is cut off, or is unknown to the model."""
    description, texts = described(model), [text for one in questions for text in one.texts]
    split = functools.partial(words_of, version=description["tokenizer"])
    limit = max(description["max_tokens"], LINEAR_TOKENS if members_of(model.card) else 0)
    cells = [member["cell"] for member in members_of(model.card) if member["weight"]]
    if "backbone" in description and LINEAR_MODEL.name not in cells:
        limit = description["backbone"]["max_tokens"]
    found = notes.cutting_notes(texts, split, limit)
    learned_words = not description.keys() & {"encoder", "backbone", "token_table"}
    if learned_words and has_encoder(model.card["cell"]):
        if members_of(model.card):  # It reads any word that is written in letters that it knows.
            letters = set("".join(model.lookup_keys("subwords")))
            found += notes.unknown_word_notes(
                texts, split, lambda word: not letters.isdisjoint(word)
            )
        else:
            words = set(model.lookup_keys("vocabulary"))
            found += notes.unknown_word_notes(texts, split, words.__contains__)
    for note in found:
        _log.warning("%s", note)


def _short(values: np.ndarray) -> list[float]:
    """Converts each float32 to the shortest decimal that stands for it, such as 0.1."""
    return [float(str(value)) for value in values]


def _ask_client(client: Any, question: Question) -> np.ndarray:
    count = len(client.settings["numeric_columns"])
    return client.answer(question.texts, _numbers(question.fields[:count]), question.fields[count:])


def _picture_file(picture: str) -> bytes:
    """A row in memory has only its picture's path."""
    found = picture if isinstance(picture, Picture) else Pictures(Path("X")).named(picture, "X")
    return found.content()


def _numbers(fields: Sequence[str]) -> list[float]:
    return [float(field or "nan") for field in fields]
