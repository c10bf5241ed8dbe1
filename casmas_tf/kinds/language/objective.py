"""The next token: how a language model is scored, shown and exported."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.language import scoring
from casmas_tf.kinds.language.answering import passage_batches
from casmas_tf.kinds.language.corpus import passages_of
from casmas_tf.kinds.language.decoding import read_texts
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.language.signatures import language_servable
from casmas_tf.kinds.language.validation import Passages
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.objective import Objective
from casmas_tf.models.task import Task

_SAMPLES = 6


class NextToken(Objective):
    """Its member is a `LanguageModel`, which has the loss, because the softmax uses its weights."""

    description: LanguageDescription
    metric = scoring.PERPLEXITY

    def evaluate(self, task: Task, split: str) -> Evaluation:
        passages = list(passages_of(task.data.splits[split]))
        return scoring.evaluation_of(self.scores_of(task, passages))

    def scores_of(self, task: Task, passages: list[str]) -> Iterator[dict[str, tf.Tensor]]:
        """Yields what the signature `score` gives, batch by batch."""
        preprocessor, (model,) = task.preprocessor, task.members
        score = task.traced(
            "scores",
            lambda texts: read_texts(preprocessor, model, model.stacks[0].read, texts).scores,
            tf.TensorSpec([None], tf.string),
        )
        return (
            score(tf.constant(one)) for one in passage_batches(passages, self.description["unit"])
        )

    def validation(self, task: Task) -> Passages:
        return Passages(task)

    def typical_request(self, task: Task) -> Callable[[], object]:
        """An untrained model seldom ends a line, so it takes as long as a trained one may."""
        lines = sorted(task.data.splits["validation"], key=len)
        answer = task.servable().signatures["serving_default"]
        return functools.partial(answer, tf.constant([lines[len(lines) // 2]]))

    def samples(self, task: Task) -> list[dict[str, Any]]:
        """Continues the first halves of some test lines."""
        lines = [line.split() for line in task.data.splits["test"] if len(line.split()) > 1]
        shown = lines[:: max(len(lines) // _SAMPLES, 1)][:_SAMPLES]
        starts = [" ".join(words[: min(len(words) // 2, 20)]) for words in shown]
        answer = task.servable().signatures["serving_default"]
        continuations = answer(tf.constant(starts, tf.string))["continuation"].numpy()
        gap = " " if self.description["unit"] == "words" else ""
        return [
            {"text": text, "continuation": gap + continuation.decode()}
            for text, continuation in zip(starts, continuations, strict=True)
        ]

    def servable(self, model: Ensemble) -> Servable:
        return language_servable(model.members[0].extract(), model.preprocessor)
