"""`predict` and `evaluate` for an exported tagger."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from casmas_tf.data.given_values import is_list, text_of
from casmas_tf.data.questions import Questions, read_questions
from casmas_tf.data.sources import Source
from casmas_tf.data.tables import Row, column_key
from casmas_tf.data.text_files import read_text
from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.tagging import scoring
from casmas_tf.kinds.tagging.data import annotations, conll, formats, sheets, splits
from casmas_tf.kinds.tagging.data.schemes import fits_a_scheme
from casmas_tf.kinds.tagging.data.sentences import Sentence, split_line, with_tabs
from casmas_tf.kinds.tagging.description import TaggingDescription, metric_of
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.settings import ColumnSettings, EvaluateSettings, PredictSettings

_TOKENIZED = re.compile(r"\.(in|words|tokens)(\.|$)")  # As in seq.in and test.words.txt.


def read_input(source: Source, settings: ColumnSettings, text_column: str) -> Questions:
    """Reads texts or lists of tokens. `text_column` is the one that a model was trained on."""
    table, column, _ = questions = _find_input(source, settings, text_column)
    has_tokens = column_key(table.columns[column]) in sheets.TOKEN_KEYS

    def question_in(row: Row) -> str | list[str]:
        if has_tokens or isinstance(table.value(row, column), list):
            return sheets.list_in(table, row, column)
        return questions.text(row)

    return Questions(table, column, question_in)


def _find_input(source: Source, settings: ColumnSettings, text_column: str) -> Questions:
    """Tokens win over a text, so that the answer has a tag for each token of the input."""
    paths, encoding = list(splits.tagging_files(source).values())[-1], settings.encoding
    path = paths[0]
    if not settings.text_column and not formats.is_table(path):
        if _TOKENIZED.search(path.name) or (path != source.path and formats.tag_file(path)):
            lines = read_text(path, encoding).removesuffix("\n").split("\n")
            return Questions.of(path, "tokens", map(split_line, lines))
        if conll.has_columns(path):
            files = (conll.ColumnFile.read(one, encoding) for one in paths)
            tokens = (list(one.tokens) for file in files for one in file.sentences(""))
            return Questions.of(path, "tokens", tokens)
    preferred = [*sheets.TOKEN_KEYS, text_column, "text", "token", "word", "data"]
    table, column, _ = read_questions(paths, settings, preferred)
    if groups := [] if settings.text_column else sheets.token_rows(table):
        return sheets.joined(table, groups)
    first = next((own for row in table.rows if (own := table.value(row, column))), None)
    if isinstance(first, dict) or (isinstance(first, list) and isinstance(first[0], dict)):
        return annotations.with_texts(table, settings.text_column or text_column)
    return Questions(table, column)


class TrainedTagger(TrainedModel[TaggingDescription]):
    """Gives each text or list of tokens its `tokens`, `tags` and `spans`."""

    keys = ("tokens", "tags", "spans")

    def question_of(self, row: Any, place: str) -> str | list[str]:
        if is_list(row):
            return [text_of(token, f"A token of {place}") for token in row]
        return super().question_of(row, place)

    def answers(self, questions: Sequence[str | Sequence[str]]) -> list[Answer]:
        return tagged(self.export, questions)

    def score(
        self, expected: scoring.Tags, predicted: scoring.Tags, weights: Sequence[float]
    ) -> float:
        """Returns the span F1 from 0 to 1 for tags of any scheme, or else the accuracy."""
        has_spans = all(map(fits_a_scheme, self.description["tags"]))
        sentences = [Sentence((), tuple(tags), "") for tags in expected]
        counts = scoring.counts_of(sentences, predicted, has_spans)
        weighted = {name: np.multiply(column, weights) for name, column in counts.items()}
        return float(scoring.parts_of(weighted, metric_of(has_spans)).mean()) / 100

    def read_input(self, settings: PredictSettings) -> Questions:
        source = Source.parse(settings.input, "--input")
        return read_input(source, settings, self.description.get("text_column", ""))

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        description, as_trained = self.description, self.as_trained
        has_spans, names = description["has_spans"], ("label_column", "text_column", "encoding")
        given = {name: value for name in names if (value := getattr(settings, name))}
        options = splits.options_of(source, dataclasses.replace(as_trained, **given))
        read, _ = splits.read_files(source, options)
        if has_spans:
            split = read.split_to_score
            read = dataclasses.replace(read, splits={split: splits.with_bio(read.splits[split])})
        load = functools.partial(splits.load_tagging, source, as_trained)
        rows = ScoredRows.of_files(self, read, load, lambda sentence: sentence.content)
        answers = self.answers([one.tokens for one in rows.examples])
        predicted = [[unicodedata.normalize("NFC", tag) for tag in one["tags"]] for one in answers]
        sentences = splits.in_nfc(rows.examples)
        test = scoring.evaluation_of(sentences, predicted, has_spans)
        return rows.with_scores(
            scoring.tagging_scores(sentences, test, description["tags"][0], has_spans)
        )


def tagged(model: ExportedModel, asked: Sequence[str | Sequence[str]]) -> list[dict[str, Any]]:
    """Tags texts, or lists of tokens. A list's offsets are in its tokens joined by spaces."""
    if model.client:
        return list(map(model.client, asked))
    answers: dict[int, dict[str, Any]] = {}
    for is_text, name in ((True, "serving_default"), (False, "tokenized")):
        rows = [row for row, one in enumerate(asked) if isinstance(one, str) == is_text]
        texts = [one if isinstance(one := asked[row], str) else with_tabs(one) for row in rows]
        for batch in batches_by_length([len(text) // 4 for text in texts]):
            found = model.loaded.signatures[name](text=[texts[at] for at in batch])
            found = {key: values.numpy() for key, values in found.items()}
            for place, at in enumerate(batch):
                own = {key: values[place] for key, values in found.items()}
                answers[rows[at]] = _answer(
                    texts[at] if is_text else " ".join(asked[rows[at]]), own
                )
    return [answers[row] for row in range(len(asked))]


def _answer(text: str, found: dict[str, Any]) -> dict[str, Any]:
    count, keys = found["token_counts"], ("labels", "starts", "ends", "confidences")
    spans = zip(*(found[f"span_{key}"].tolist() for key in keys), strict=True)
    return {
        "tokens": [token.decode() for token in found["tokens"][:count]],
        "tags": [tag.decode() for tag in found["tags"][:count]],
        "spans": [
            {
                "label": label.decode(),
                "text": text[start:end],
                "start": start,
                "end": end,
                "confidence": round(confidence, 4),
            }
            for label, start, end, confidence in itertools.islice(spans, found["span_counts"])
        ],
    }
