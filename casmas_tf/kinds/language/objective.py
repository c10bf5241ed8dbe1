"""The next token: how a language model is scored, shown and exported."""

from typing import Any

import tensorflow as tf

from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.language import scoring
from casmas_tf.kinds.language.answering import passage_batches
from casmas_tf.kinds.language.decoding import read_texts
from casmas_tf.kinds.language.description import LanguageDescription
from casmas_tf.kinds.language.signatures import language_servable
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
        preprocessor, (model,) = task.preprocessor, task.members
        score = task.traced(
            "scores",
            lambda texts: read_texts(preprocessor, model, model.stacks[0].read, texts).scores,
            tf.TensorSpec([None], tf.string),
        )
        batches = passage_batches(task.data.splits[split], self.description["unit"])
        return scoring.evaluation_of(score(tf.constant(passages)) for passages in batches)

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
