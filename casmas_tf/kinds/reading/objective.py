"""What the objectives of spans and of stories have in common: scoring, and the export."""

import abc
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.reading import scoring
from casmas_tf.kinds.reading.answering import ask
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.preprocessor import Columns, QuestionPreprocessor
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import F1
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Member
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation

TEXTS, LISTS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.string)
_SAMPLES = 6

Answers = dict[str, tf.Tensor]
"""The "answer", "start", "end" and "confidence" of each question."""


class ReadingObjective(Objective):
    """The outputs are [questions, outputs]. A split is scored from raw text, as in an export."""

    description: ReadingDescription
    metric = F1

    @abc.abstractmethod
    def texts(self, outputs: tf.Tensor, batch: Batch, questions: Sequence[Question]) -> list[str]:
        """Returns the answers that the outputs for a batch of these questions stand for."""

    @abc.abstractmethod
    def answers(
        self,
        outputs_for: Callable[[Columns], tf.Tensor],
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> Answers:
        """Answers raw strings. `entities` is padded with empty strings."""

    def evaluate(self, task: Task, split: str) -> Evaluation:
        questions = task.data.splits[split]
        answers = self._ask(task, questions)
        evaluation = scoring.evaluation_of(questions, [answer["answer"] for answer in answers])
        if not all(np.isfinite(answer["confidence"]) for answer in answers):
            evaluation.scores[self.metric.name] = np.nan
        return evaluation

    def samples(self, task: Task) -> list[dict[str, Any]]:
        test = task.data.splits["test"]
        shown = test[:: max(len(test) // _SAMPLES, 1)][:_SAMPLES]
        return [
            {"context": row.context, "question": row.question, "answers": row.answers, **answer}
            for row, answer in zip(shown, self._ask(task, shown), strict=True)
        ]

    def validation(self, task: Task) -> "QuestionValidation":
        return QuestionValidation(task)

    def servable(self, model: Ensemble) -> Servable:
        """docs/serving.md describes the signatures."""
        members = [member.extract() for member in model.used]
        preprocessor = model.preprocessor.for_export(members)
        answer = tf.function(
            functools.partial(self._answered, preprocessor, members),
            input_signature=[TEXTS, TEXTS, LISTS],
            autograph=False,
        )
        weights = [variable for member in members for variable in member.weights]
        return Servable(self.signatures(answer), weights, preprocessor.resources)

    def signatures(self, answer: Callable[..., Answers]) -> dict[str, Any]:
        """`answer` takes the contexts, the questions and the entities."""

        @signature(context=TEXTS, question=TEXTS)
        def among_any(context: tf.Tensor, question: tf.Tensor) -> Answers:
            return answer(context, question, tf.fill([tf.size(context), 0], ""))

        return {"serving_default": among_any}

    def typical_request(self, task: Task) -> Callable[[], object]:
        questions = sorted(task.data.splits["validation"], key=lambda row: len(row.context))
        context, question = (tf.constant([text]) for text in questions[len(questions) // 2][:2])
        servable = task.servable()
        answer = servable.signatures["serving_default"].get_concrete_function()
        # The call must keep the servable alive, whose variables the graph only borrows.
        return lambda: (answer(context, question), servable)

    def _ask(self, task: Task, questions: Sequence[Question]) -> list[dict[str, Any]]:
        answer = functools.partial(self._answered, task.preprocessor, task.used)
        return ask(task.traced("answers", answer, TEXTS, TEXTS, LISTS), questions)

    def _answered(
        self,
        preprocessor: QuestionPreprocessor,
        members: Sequence[Member],
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> Answers:
        def outputs_for(columns: Columns) -> tf.Tensor:
            return self.combine(members, preprocessor.read(columns))

        check = tf.debugging.assert_equal(
            tf.size(context), tf.size(question), "each context needs one question"
        )
        with tf.control_dependencies([check]):
            return self.answers(outputs_for, tf.identity(context), question, entities)


class QuestionValidation(Validation):
    """Scores the answers' texts, and keeps its batch, because blending asks for many losses."""

    def __init__(self, task: Task, rows: Sequence[int] | None = None) -> None:
        super().__init__(task, rows)
        self._batch = task.batch("validation", tf.constant(self.rows))
        self._traced_loss = tf.function(self._loss_and_gradient, autograph=False)

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self._traced_loss(tf.constant(outputs, tf.float32))
        return float(loss), gradient.numpy()

    def score(self, outputs: np.ndarray) -> float:
        questions = [self._task.data.splits["validation"][row] for row in self.rows]
        texts = self._task.objective.texts(tf.constant(outputs, tf.float32), self._batch, questions)
        return statistics.fmean(
            scoring.answer_scores(text, question.answers)[0]
            for text, question in zip(texts, questions, strict=True)
        )

    def _loss_and_gradient(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            loss = self._task.objective.loss(outputs, self._batch)
        return loss, tape.gradient(loss, outputs)
