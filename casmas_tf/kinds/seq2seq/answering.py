"""`predict` and `evaluate` for an exported model of sources and targets."""

import functools
from collections.abc import Sequence
from typing import Any

from casmas_tf.data.given_values import texts_of
from casmas_tf.data.questions import Questions
from casmas_tf.data.sources import Source
from casmas_tf.data.tables.writing import Sheet, check_output, write_sheet
from casmas_tf.errors import UserError
from casmas_tf.export.batching import batches_by_length
from casmas_tf.kinds.records import SplitScores
from casmas_tf.kinds.scored_rows import ScoredRows
from casmas_tf.kinds.seq2seq import data, files, scoring
from casmas_tf.kinds.seq2seq.description import PairDescription
from casmas_tf.kinds.trained_model import Answer, TrainedModel
from casmas_tf.settings import EvaluateSettings, PredictSettings

ANSWERS = 4
"""The width of the beam, and so the most answers for one source."""
CHARACTERS_A_CALL = 4096


class TrainedSeq2Seq(TrainedModel[PairDescription]):
    """Gives each source a `target`, and the `confidence` that this is exactly right."""

    keys = ("target", "confidence")

    @property
    def text_columns(self) -> Sequence[str]:
        return ["source"]

    def question_of(self, row: Any, place: str) -> str:
        return data.checked(texts_of(row, ["source"], place)[0], place)

    def answers(self, questions: Sequence[str], top_k: int = 1) -> list[Answer]:
        """The runners-up are `target_2`, `confidence_2` and so on."""
        if not 1 <= top_k <= ANSWERS:
            raise UserError(f"--top_k must be from 1 to {ANSWERS} for this model, but is {top_k}.")
        answers, write = {}, self.export.loaded.signatures["serving_default"]
        for rows in batches_by_length(list(map(len, questions)), CHARACTERS_A_CALL):
            found = {
                k: v.numpy() for k, v in write(source=[questions[row] for row in rows]).items()
            }
            for place, row in enumerate(rows):
                texts = [found["target"][place], *found["alternatives"][place]]
                sure = [found["confidence"][place], *found["alternative_confidences"][place]]
                values = [v for at in range(top_k) for v in (texts[at].decode(), float(sure[at]))]
                answers[row] = dict(zip(_keys(top_k), values, strict=True))
        return [answers[row] for row in range(len(questions))]

    def score(
        self, targets: Sequence[str], answers: Sequence[str], weights: Sequence[float]
    ) -> float:
        """Returns the main metric from 0 to 1."""
        metric = scoring.METRICS[self.description["metric"]]
        pairs = [data.Pair("", data.checked(text, "y", "target")) for text in targets]
        return scoring.score_of(metric, weights @ scoring.statistics(metric, pairs, answers)) / 100

    def read_input(self, settings: PredictSettings) -> Questions:
        source, given = Source.parse(settings.input, "--input"), files.Columns(settings.text_column)
        table, columns = files.read_sources(source, given, self._columns, settings.encoding)
        return Questions(table, columns[0], functools.partial(data.source_in, table, columns))

    @property
    def _columns(self) -> files.Columns:
        return files.Columns(*self.description["sides"])

    def answer_input(self, settings: PredictSettings) -> list[Answer]:
        questions = self.read_input(settings)
        return questions.with_ids(self._marked(questions, settings), settings.id_columns)

    def answer_sheet(self, settings: PredictSettings) -> Sheet:
        questions, unsure = self.read_input(settings), ["unsure"] * bool(settings.threshold)
        return questions.sheet(self._marked(questions, settings), [*_keys(settings.top_k), *unsure])

    def _marked(self, questions: Questions, settings: PredictSettings) -> list[Answer]:
        answers, least = self.answers(questions.asked, settings.top_k), settings.threshold
        return [one | ({"unsure": one["confidence"] < least} if least else {}) for one in answers]

    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        given, encoding = files.Columns.given(source, settings), settings.encoding
        read, _ = data.read_pairs(
            source, given, encoding or self.as_trained.encoding, self._columns
        )
        load = functools.partial(data.load_pairs, source, self.as_trained)
        rows = ScoredRows.of_files(self, read, load, lambda pair: pair.content)
        if settings.output and source.path:
            check_output(
                settings.output, [source.path, *map(source.path.joinpath, read.origins.values())]
            )
        answers = self.answers([pair.source for pair in rows.examples])
        test = scoring.evaluation_of(
            rows.examples, *([one[key] for one in answers] for key in self.keys)
        )
        scores: Any = scoring.pair_scores(self.description["metric"], rows.examples, test)
        if settings.output:
            both = zip(rows.examples, answers, strict=True)
            wrong = [
                [*pair[:2], *a.values()]
                for pair, a in both
                if not scoring.is_right(a["target"], pair)
            ]
            wrong.sort(key=lambda row: -row[-1])
            sheet = Sheet(["source", "target", "predicted", "confidence"], wrong, len(wrong), [])
            scores["mistakes"] = {
                "path": str(write_sheet(settings.output, sheet)),
                "rows": len(wrong),
            }
        return rows.with_scores(scores)


def _keys(top_k: int) -> list[str]:
    endings = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
    return [key + ending for ending in endings for key in TrainedSeq2Seq.keys]
