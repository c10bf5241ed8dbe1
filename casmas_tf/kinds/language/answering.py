"""`predict` and `evaluate` for an exported language model."""

from collections.abc import Iterator, Sequence
from typing import Any

from casmas_tf.data.holdout import content_key
from casmas_tf.data.questions import Questions, read_questions
from casmas_tf.data.sources import Source
from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.language import corpus, scoring
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.settings import DataSettings, InputSettings

KEYS = ("perplexity", "continuation")
_TOKENS_AT_ONCE, _CHARACTERS_A_WORD = 40_000, 5


def passage_batches(lines: Sequence[str], unit: str) -> Iterator[list[str]]:
    """Yields the passages of a split in order, as many at a time as suits the memory."""
    passages = list(corpus.passages_of(lines))
    longest = max(map(len, passages)) // (_CHARACTERS_A_WORD if unit == "words" else 1)
    count = max(_TOKENS_AT_ONCE // (longest + 1), 1)
    return (passages[start : start + count] for start in range(0, len(passages), count))


def read_input(settings: InputSettings) -> Questions:
    source = Source.parse(settings.input, "--input")
    return read_questions(list(corpus.corpus_files(source).values())[-1], settings)


def answers_to(model: ExportedModel, questions: Questions) -> list[dict[str, Any]]:
    texts, answers = list(map(questions.text, questions.table.every_row)), {}
    for rows in batches_by_length([len(text) for text in texts]):
        found = model.loaded.signatures["serving_default"](text=[texts[row] for row in rows])
        for row, perplexity, more in zip(rows, *(found[key].numpy() for key in KEYS), strict=True):
            answers[row] = dict(zip(KEYS, (float(perplexity), more.decode()), strict=True))
    return [answers[row] for row in range(len(texts))]


def evaluate(
    model: ExportedModel,
    description: LanguageDescription,
    source: Source,
    encoding: str,
    as_trained: DataSettings,
) -> SplitScores:
    """Scores the model's own test split, or else the last of the files that are new to it."""
    read = corpus.read_files(source, encoding or as_trained.encoding)
    if corpus.fingerprint_of(read) == description["data"]:
        rows = ScoredRows.of_test_split(corpus.load_corpus(source, as_trained), as_trained)
    else:
        split, notes = list(read)[-1], corpus.unread_file_notes(source)
        origin = corpus.corpus_files(source)[split][0].name
        rows = ScoredRows.unlearned(model, read[split], content_key, origin, notes)
    score = model.loaded.signatures["score"]
    test = scoring.evaluation_of(
        score(text=own) for own in passage_batches(rows.examples, description["unit"])
    )
    return rows.with_scores(scoring.language_scores(test))
