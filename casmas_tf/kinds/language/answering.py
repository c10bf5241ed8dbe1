"""`predict` and `evaluate` for an exported language model."""

import functools
from collections.abc import Iterator, Sequence

from casmas_tf.data.holdout import content_key
from casmas_tf.data.questions import Questions, read_questions
from casmas_tf.data.sources import Source
from casmas_tf.export.batching import batches_by_length
from casmas_tf.kinds.language import corpus, scoring
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.settings import EvaluateSettings, PredictSettings

_TOKENS_AT_ONCE, _CHARACTERS_A_WORD = 40_000, 5


def passage_batches(passages: list[str], unit: str) -> Iterator[list[str]]:
    """Yields the passages in order, as many at a time as suits the memory."""
    longest = max(map(len, passages)) // (_CHARACTERS_A_WORD if unit == "words" else 1)
    count = max(_TOKENS_AT_ONCE // (longest + 1), 1)
    return (passages[start : start + count] for start in range(0, len(passages), count))


class TrainedLanguageModel(TrainedModel[LanguageDescription]):
    """Gives each text its `perplexity` and a `continuation`."""

    keys = ("perplexity", "continuation")

    def answers(self, questions: Sequence[str]) -> list[Answer]:
        answers, serve = {}, self.export.loaded.signatures["serving_default"]
        for rows in batches_by_length([len(text) for text in questions]):
            outputs = serve(text=[questions[row] for row in rows])
            columns = (outputs[key].numpy() for key in self.keys)
            for row, perplexity, more in zip(rows, *columns, strict=True):
                answers[row] = {"perplexity": float(perplexity), "continuation": more.decode()}
        return [answers[row] for row in range(len(questions))]

    def read_input(self, settings: PredictSettings) -> Questions:
        source = Source.parse(settings.input, "--input")
        return read_questions(list(corpus.corpus_files(source).values())[-1], settings)

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        read = corpus.read_files(source, settings.encoding or self.as_trained.encoding)
        load = functools.partial(corpus.load_corpus, source, self.as_trained)
        rows = ScoredRows.of_files(self, read, load, content_key)
        score = self.export.loaded.signatures["score"]
        batches = passage_batches(list(corpus.passages_of(rows.examples)), self.description["unit"])
        test = scoring.evaluation_of(score(text=passages) for passages in batches)
        return rows.with_scores(scoring.language_scores(test))
