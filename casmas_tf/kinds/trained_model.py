"""An exported model as an object that answers rows."""

import abc
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from casmas_tf.data.dataset import Description
from casmas_tf.data.given_values import rows_of, texts_of
from casmas_tf.data.questions import Questions
from casmas_tf.data.sources import Source
from casmas_tf.data.tables.writing import Sheet
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import SplitScores
from casmas_tf.settings import DataSettings, EvaluateSettings, PredictSettings

Answer = dict[str, Any]
KindDescription = TypeVar("KindDescription", bound=Description)


class TrainedModel(abc.ABC, Generic[KindDescription]):
    """What the estimators, `casmas predict` and `casmas evaluate` ask. Each kind subclasses it.

    Attributes:
        description: The one on the export's card.
        as_trained: The settings that read and split a task as the model's run did.
        keys: The keys of every answer, in order.
    """

    keys: Sequence[str] = ()

    def __init__(
        self, export: ExportedModel, description: KindDescription, as_trained: DataSettings
    ) -> None:
        self.export, self.description, self.as_trained = export, description, as_trained

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.export.path)!r})"

    @property
    def depends_on_batch(self) -> bool:
        """Whether an earlier release's export lets the other rows of a call shift an answer."""
        return False

    # Rows in memory

    def predict(self, X: Any) -> list[Answer]:
        """Answers each row of a list, an array or a data frame, with the keys of `casmas predict`.

        Raises:
            UserError: A row is not of the form that the model reads. The message names the row.
        """
        return self.answers(self.questions_of(X))

    def questions_of(self, X: Any) -> list[Any]:
        return [self.question_of(row, f"X[{number}]") for number, row in enumerate(rows_of(X, "X"))]

    def question_of(self, row: Any, place: str) -> Any:
        """Checks a row, and returns what `answers` takes of it. By default that is one text."""
        return texts_of(row, ["text"], place)[0]

    @abc.abstractmethod
    def answers(self, questions: Sequence[Any]) -> list[Answer]:
        """Asks the export, in batches that suit the memory."""

    # Rows in files

    @property
    def text_columns(self) -> Sequence[str]:
        """The columns that `--text` fills, in order. There are none if the model reads no text."""
        return ["text"]

    def read_input(self, settings: PredictSettings) -> Questions:
        """Reads `--input`. A kind implements this, or else the two methods that call it."""
        raise NotImplementedError

    def answer_input(self, settings: PredictSettings) -> list[Answer]:
        """Returns the answer to each row of `--input`, after the row's ids."""
        questions = self.read_input(settings)
        return questions.with_ids(self.answers(questions.asked), settings.id_columns)

    def answer_sheet(self, settings: PredictSettings) -> Sheet:
        """Returns what `predict --output` writes."""
        questions = self.read_input(settings)
        return questions.sheet(self.answers(questions.asked), self.keys)

    @abc.abstractmethod
    def evaluate(self, source: Source, settings: EvaluateSettings) -> SplitScores:
        """Scores the model on its own test split, or on the rows of data that is new to it."""
