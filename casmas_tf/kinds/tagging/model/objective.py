"""A tag for each token: the loss, the decoding and the scores."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.tagging import scoring
from casmas_tf.kinds.tagging.data.schemes import OUTSIDE
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model.preprocessor import by_sentence
from casmas_tf.kinds.tagging.model.signatures import best_tags, tagger_servable
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.models.validation import FEW_HELD_OUT, Validation

_SAMPLES = 6
_LEAST_F1 = 0.5  # Below that, the probabilities of tokens say too little about spans.
_SENTENCES_AT_ONCE = 1000  # With many tags, the outputs of a whole split would fill the memory.
_ENCODED_WORDS_A_CALL = 1500
_MOST_OUTPUTS = 8_000_000  # A search keeps so many numbers of each trial, and blends them.


class TrueTags(NamedTuple):
    """The tags of a batch's tokens in a row, and how much each counts if not all count alike."""

    tags: tf.Tensor
    weights: tf.Tensor | None


class Tags(Objective):
    """The outputs are log probabilities, [tokens, tags], for all sentences in a row."""

    description: TaggingDescription

    def __init__(self, description: TaggingDescription) -> None:
        super().__init__(description)
        self.metric, self._names = scoring.METRICS[description["metric"]], description["tags"]
        self._best_tags = tf.function(
            # Given a `partial`, TensorFlow would look through the whole description at each call.
            lambda outputs, lengths: best_tags(outputs, lengths, description),
            input_signature=[
                tf.TensorSpec([None, len(self._names)]),
                tf.TensorSpec([None], tf.int32),
            ],
            autograph=False,
        )

    def targets(self, data: TaggingData) -> dict[str, Callable[[tf.Tensor], TrueTags]]:
        """A tag that training has not seen counts as the most frequent one, except in scores."""
        places = {name: place for place, name in enumerate(self._names)}

        def of_split(split: str) -> Callable[[tf.Tensor], TrueTags]:
            rows = [[places.get(tag, 0) for tag in one.tags] for one in data.splits[split]]
            tags_at, weights = by_sentence(rows, tf.int32), data.weights(split)

            def true_tags(indices: tf.Tensor) -> TrueTags:
                tags, lengths = tags_at(indices)
                if weights is None:
                    return TrueTags(tags, None)
                return TrueTags(tags, tf.repeat(tf.gather(weights.astype("f"), indices), lengths))

            return true_tags

        return {split: of_split(split) for split in data.splits}

    def loss(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        tags, weights = batch.targets
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tags, outputs)
        return tf.reduce_mean(losses if weights is None else weights * losses)

    def reward(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The F1 of the tokens that lie in spans stands in for the span F1."""
        has_spans, true_tags = self.description["has_spans"], batch.targets.tags
        counted = tf.constant([not has_spans or tag != OUTSIDE for tag in self._names], tf.float32)
        tags = tf.argmax(outputs, axis=1, output_type=tf.int32)
        true, found = tf.gather(counted, true_tags), tf.gather(counted, tags)
        correct = tf.reduce_sum(tf.where(tags == true_tags, true, 0.0))
        return tf.math.divide_no_nan(2 * correct, tf.reduce_sum(true + found))

    def evaluate(self, task: Task, split: str) -> Evaluation:
        sentences = task.data.splits[split]
        tags, is_finite = list[list[str]](), True
        for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
            rows = range(len(sentences))[start : start + _SENTENCES_AT_ONCE]
            outputs = _outputs(task, split, rows)
            tags += self.decoded([sentences[row] for row in rows], outputs)
            is_finite = is_finite and bool(np.isfinite(outputs).all())
        evaluation = scoring.evaluation_of(sentences, tags, self.description["has_spans"])
        if not is_finite:
            evaluation.scores[self.metric.name] = np.nan
        return evaluation

    def decoded(self, sentences: Sequence[Sentence], outputs: np.ndarray) -> list[list[str]]:
        lengths = [len(sentence.tokens) for sentence in sentences]
        by_row, names = np.split(outputs.astype(np.float32), np.cumsum(lengths)[:-1]), {}
        for rows in batches_by_length(lengths):
            batch = np.concatenate([by_row[row] for row in rows])
            tags = iter(self._best_tags(batch, [lengths[row] for row in rows]).numpy())
            for row in rows:
                names[row] = [self._names[tag] for tag in itertools.islice(tags, lengths[row])]
        return [names[row] for row in range(len(sentences))]

    def calibrated(self, task: Task) -> "Tags":
        """Lowers the bar for a span from a probability of one half to half of the F1.

        That threshold gives the best F1 (Lipton et al. 2014). With few names to learn from, the
        most probable tags miss far more spans than they invent.
        """
        if not self.description["has_spans"]:
            return self
        f1 = max(task.validation.score(task.validation_outputs()) / 100, _LEAST_F1)
        return Tags({**self.description, "span_bonus": round(math.log(2 / f1 - 1), 2)})

    def samples(self, task: Task) -> list[dict[str, Any]]:
        test = task.data.splits["test"]
        rows = range(0, len(test), max(len(test) // _SAMPLES, 1))[:_SAMPLES]
        shown = [test[row] for row in rows]
        return [
            {"tokens": list(sentence.tokens), "tags": list(sentence.tags), "predicted": tags}
            for sentence, tags in zip(
                shown, self.decoded(shown, _outputs(task, "test", rows)), strict=True
            )
        ]

    def validation(self, task: Task) -> "_TokenValidation":
        return _TokenValidation(task)

    def servable(self, model: Ensemble) -> Servable:
        return tagger_servable(model)

    def typical_request(self, task: Task) -> Callable[[], object]:
        sample = [task.data.splits["validation"][row] for row in task.validation.rows]
        sample.sort(key=lambda sentence: len(sentence.tokens))
        text = tf.constant([" ".join(sample[len(sample) // 2].tokens)])
        servable = task.servable()
        answer = servable.signatures["serving_default"].get_concrete_function()
        # The call must keep the servable alive, whose variables the graph only borrows.
        return lambda: (answer(text), servable)


class _TokenValidation(Validation):
    """The outputs have a row for each token."""

    most_examples = 1500

    def __init__(self, task: Task) -> None:
        size, description = task.size("validation"), task.description
        outputs = description["mean_tokens"] * len(description["tags"])
        count = min(size, self.most_examples, math.ceil(_MOST_OUTPUTS / outputs))
        super().__init__(task, [place * size // count for place in range(count)])
        self._sentences = [task.data.splits["validation"][row] for row in self.rows]
        self._tags = task.targets["validation"](self.rows).tags.numpy()

    @property
    def has_few_rows(self) -> bool:
        return "backbone" in self._task.description and self.examples < FEW_HELD_OUT

    def outputs(self, task: Task) -> np.ndarray:
        return _outputs(task, "validation", self.rows.tolist()).astype(float)

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        logs, true = special.log_softmax(outputs, axis=1), self._tags
        gradient = np.exp(logs)
        gradient[np.arange(len(true)), true] -= 1
        return -float(logs[np.arange(len(true)), true].mean()), gradient / len(true)

    def score(self, outputs: np.ndarray) -> float:
        objective = self._task.objective
        predicted = objective.decoded(self._sentences, outputs)
        counts = scoring.counts_of(self._sentences, predicted, objective.description["has_spans"])
        return float(scoring.parts_of(counts, objective.metric.name).mean())


def _outputs(task: Task, split: str, rows: Sequence[int]) -> np.ndarray:
    """Returns the outputs of some sentences in a row. Sentences of like length share a call."""
    lengths = [len(task.data.splits[split][row].tokens) for row in rows]
    if any(getattr(member, "reads_states", False) for member in task.used):
        task.examples[split].encode(rows)
    by_place: dict[int, np.ndarray] = {}
    most = [_ENCODED_WORDS_A_CALL] if task.frozen_weights else []
    for places in batches_by_length(lengths, *most):
        outputs = task.outputs_at(split)([rows[place] for place in places]).numpy()
        ends = np.cumsum([lengths[place] for place in places])
        by_place.update(zip(places, np.split(outputs, ends[:-1]), strict=True))
    return np.concatenate([by_place[place] for place in range(len(rows))])
