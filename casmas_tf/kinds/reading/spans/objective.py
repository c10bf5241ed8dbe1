"""Trains on the window that holds the answer, and answers from all windows of a passage."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.pieces import in_pieces
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.export.saved_models import signature
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.description import rules_of
from casmas_tf.kinds.reading.objective import (
    LISTS,
    TEXTS,
    Answers,
    QuestionValidation,
    ReadingObjective,
)
from casmas_tf.kinds.reading.preprocessor import Columns, sentence_texts
from casmas_tf.kinds.reading.spans.preprocessor import entity_keys, key_parts
from casmas_tf.kinds.reading.spans.windows import windows_of
from casmas_tf.models.blending import Candidates
from casmas_tf.models.objective import Batch
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.offsets import tokenize
from casmas_tf.preprocessing.word_forms import hashed

_IMPOSSIBLE, _CANDIDATES, _TOKENS_AT_ONCE = -1e9, 16, 3200


class _Best(NamedTuple):
    """Each window's best span, by its first and its last token.

    Attributes:
        worth: The log of its expected F1, and `total` the log of the probability of all the
            window's spans. Both lack the normalizer, which depends on the other windows.
    """

    first: tf.Tensor
    last: tf.Tensor
    worth: tf.Tensor
    total: tf.Tensor


class Spans(ReadingObjective):
    """A span's number is its first token times the longest answer, plus its length less 1.

    The outputs are a score for each start in the window, for each end, and for each length.
    The score of having no answer is always 0, so a model abstains by giving all spans low scores.
    """

    def loss(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Every span that is a right answer counts. Target 0 is padding, or else no answer."""
        scores, targets = self._scores(outputs, batch.inputs.columns), _right_spans(batch)
        scores = tf.pad(scores, [[0, 0], [1, 0]], constant_values=self._no_answer)
        is_target = (targets > 0) | (targets[:, :1] == 0) & (tf.range(tf.shape(targets)[1]) == 0)
        right = tf.where(is_target, tf.gather(scores, targets, batch_dims=1), _IMPOSSIBLE)
        right = tf.reduce_logsumexp(right, axis=1)
        # An answer that is none of the entities cannot be given, and teaches nothing.
        losses = tf.reduce_logsumexp(scores, axis=1) - right
        return tf.reduce_mean(tf.where(right > _IMPOSSIBLE / 2, losses, 0.0))

    def reward(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        best, targets = self._best(outputs, batch.inputs.columns), _right_spans(batch)
        f1 = _overlaps(best.first[:, None], best.last[:, None], *self._edges(targets - 1))
        f1 = tf.reduce_max(tf.where(targets > 0, f1, 0.0), axis=1)
        has_no_answer = tf.cast(targets[:, 0] == 0, tf.float32)
        return tf.reduce_mean(tf.where(self._abstains(best.worth), has_no_answer, f1))

    def texts(self, outputs: tf.Tensor, batch: Batch, questions: Sequence[Question]) -> list[str]:
        columns = batch.inputs.columns
        best = self._best(outputs, columns)
        starts, ends = (
            tf.gather(tf.pad(columns[name], [[0, 0], [0, 1]]), place, batch_dims=1)
            for name, place in (("starts", best.first), ("ends", best.last))
        )
        ends = tf.where(self._abstains(best.worth), 0, ends).numpy()
        return [row.context[a:b] for row, a, b in zip(questions, starts.numpy(), ends, strict=True)]

    def answers(
        self,
        outputs_for: Callable[[Columns], tf.Tensor],
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> Answers:
        context, size = tf.strings.unicode_transcode(context, "UTF-8", "UTF-8"), tf.size(context)
        rules, window = rules_of(self.description), self.description["window"]
        tokens = tokenize(context, rules)
        windows, asked = windows_of(tokens.words, window), sentence_texts(question, rules)
        keys = tf.reshape(entity_keys(tf.reshape(entities, [-1]), rules), tf.shape(entities))
        at_once = max(_TOKENS_AT_ONCE // window, 1)

        def read_some(some: slice) -> _Best:
            columns = {
                "window": windows.texts[some],
                "question": tf.gather(asked, windows.owners[some]),
                "limits": windows.limits[some],
                "entities": tf.gather(keys, windows.owners[some]),
            }
            return self._best(outputs_for(columns), columns)

        empty = _Best(*(tf.zeros([0], kind) for kind in ("int32", "int32", "float32", "float32")))
        best = in_pieces(read_some, tf.size(windows.owners), at_once, empty)
        rows = tf.RaggedTensor.from_value_rowids(best.worth, windows.owners, size, validate=False)
        worths, totals = (rows.with_values(logs).to_tensor(_IMPOSSIBLE) for logs in best[2:])
        worths = tf.pad(worths, [[0, 0], [0, 1]], constant_values=-np.inf)
        chosen = rows.row_starts() + tf.argmax(worths, axis=1, output_type=tf.int32)
        worth = tf.gather(best.worth, chosen)
        total = tf.reduce_logsumexp(
            tf.pad(totals, [[0, 0], [0, 1]], constant_values=self._no_answer), axis=1
        )
        abstains, starts = self._abstains(worth), tf.pad(tokens.starts, [[0, 1]])
        ends = tf.pad(tokens.ends, [[0, 1]])
        start, end = (
            tf.where(abstains, 0, tf.gather(edges, tf.gather(windows.firsts + place, chosen)))
            for edges, place in ((starts, best.first), (ends, best.last))
        )
        confidence = tf.exp(tf.minimum(tf.where(abstains, self._no_answer, worth) - total, 0.0))
        return {
            "answer": tf.strings.substr(context, start, end - start, unit="UTF8_CHAR"),
            "start": start,
            "end": end,
            "confidence": tf.where(total < _IMPOSSIBLE / 2, 0.0, confidence),
        }

    def signatures(self, answer: Callable[..., Answers]) -> dict[str, Any]:
        among_entities = signature(context=TEXTS, question=TEXTS, entities=LISTS)(
            lambda context, question, entities: answer(context, question, entities)
        )
        return {**super().signatures(answer), "among_entities": among_entities}

    def validation(self, task: Task) -> QuestionValidation:
        return _WindowValidation(task)

    @property
    def _no_answer(self) -> float:
        """The score of saying that the passage has no answer."""
        return 0.0 if self.description["may_abstain"] else _IMPOSSIBLE

    def _abstains(self, worth: tf.Tensor) -> tf.Tensor:
        """A passage without tokens, or without any of the entities, has no answer in any case."""
        return worth < (0.0 if self.description["may_abstain"] else _IMPOSSIBLE / 2)

    def _edges(self, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first = numbers // self.description["longest_answer"]
        return first, first + numbers % self.description["longest_answer"]

    def _scores(self, outputs: tf.Tensor, columns: Columns) -> tf.Tensor:
        """Returns the score of each span, by its number."""
        window, longest = self.description["window"], self.description["longest_answer"]
        starts, ends, lengths = tf.split(outputs, [window, window, longest], axis=1)
        first = np.arange(window, dtype=np.int32)[:, None]
        last = first + np.arange(longest, dtype=np.int32)

        def at_ends(values: tf.Tensor) -> tf.Tensor:
            values = tf.pad(values, [[0, 0], [0, longest]])
            return tf.stack([values[:, more : more + window] for more in range(longest)], axis=2)

        def are_entities() -> tf.Tensor:
            words = tf.strings.split(columns["window"], "\t")
            hashes = words.with_values(hashed(words.values)).to_tensor(shape=[None, window])
            keys = tf.cumsum(key_parts(at_ends(hashes), np.arange(longest)), axis=2)
            keys = tf.reshape(keys, [-1, window * longest])
            known = tf.sort(tf.pad(columns["entities"], [[0, 0], [0, 1]], constant_values=2**62))
            is_known = tf.gather(known, tf.searchsorted(known, keys), batch_dims=1) == keys
            return is_known | tf.reduce_all(columns["entities"] == 0, axis=1, keepdims=True)

        low, high, end = (columns["limits"][:, at, None, None] for at in range(3))
        fits = tf.reshape((low <= first) & (high > first) & (end > last), [-1, window * longest])
        has_entities = tf.reduce_any(columns["entities"] != 0)
        fits = tf.cond(has_entities, lambda: fits & are_entities(), lambda: fits)
        scores = starts[..., None] + at_ends(ends) + lengths[:, None]
        return tf.where(fits, tf.reshape(scores, [-1, window * longest]), _IMPOSSIBLE)

    def _best(self, outputs: tf.Tensor, columns: Columns) -> _Best:
        """Of the likeliest spans, it takes the one with the highest expected F1."""
        scores = self._scores(outputs, columns)
        likeliest, numbers = tf.math.top_k(scores, _CANDIDATES)
        first, last = self._edges(numbers)
        f1 = _overlaps(first[..., None], last[..., None], first[:, None], last[:, None])
        worths = tf.linalg.matvec(f1, tf.exp(likeliest - likeliest[:, :1]))
        worths = tf.where(likeliest > _IMPOSSIBLE / 2, worths, 1e-9)
        place = tf.argmax(worths, axis=1)
        first, last, worth = (
            tf.gather(part, place, batch_dims=1) for part in (first, last, worths)
        )
        return _Best(
            first, last, likeliest[:, 0] + tf.math.log(worth), tf.reduce_logsumexp(scores, 1)
        )


class _WindowValidation(QuestionValidation):
    """A question is read only in the window of its answer."""

    most_examples = 500

    def __init__(self, task: Task) -> None:
        questions = task.data.splits["validation"]
        rows = [row for row, question in enumerate(questions) if question.can_be_learned]
        super().__init__(task, [rows[at] for at in sample_evenly(len(rows), self.most_examples)])

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        """One span among thousands tells more than a label does, so it counts as several examples.

        With twice the loss as that factor, `ensembles.evidence` is the true log-likelihood ratio.
        """
        candidates = super().candidates(outputs)
        candidates.examples = round(candidates.examples * max(2 * self.loss(outputs[0])[0], 1))
        return candidates


def _right_spans(batch: Batch) -> tf.Tensor:
    """Returns the column "targets", which may have no width, with one more place of padding."""
    return tf.pad(batch.inputs.columns["targets"], [[0, 0], [0, 1]])


def _overlaps(first: tf.Tensor, last: tf.Tensor, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """Returns the F1 between the tokens of two spans."""
    shared = tf.maximum(tf.minimum(last, end) - tf.maximum(first, start) + 1, 0)
    return tf.cast(2 * shared / (last - first + end - start + 2), tf.float32)
