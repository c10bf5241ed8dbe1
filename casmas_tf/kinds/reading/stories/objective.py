"""Chooses each answer from those of the training data."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import first_answer, rules_of
from casmas_tf.kinds.reading.objective import Answers, ReadingObjective
from casmas_tf.kinds.reading.preprocessor import Columns
from casmas_tf.kinds.reading.stories.sentences import story_columns
from casmas_tf.models.objective import Batch
from casmas_tf.preprocessing.offsets import tokenize


class ListedAnswers(ReadingObjective):
    """The outputs are a score for each of the description's answers."""

    def targets(self, data: ReadingData) -> dict[str, Callable[[tf.Tensor], tf.Tensor]]:
        places = {text: at for at, text in enumerate(self.description["answers"])}
        return {
            split: functools.partial(
                tf.gather, tf.constant([places.get(first_answer(row), -1) for row in questions])
            )
            for split, questions in data.splits.items()
        }

    def loss(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """An answer that the training split lacks cannot be given, and counts for nothing."""
        targets = tf.one_hot(batch.targets, len(self.description["answers"]))
        return tf.reduce_mean(-tf.reduce_sum(targets * tf.nn.log_softmax(outputs), axis=1))

    def reward(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        return tf.reduce_mean(tf.cast(tf.argmax(outputs, 1, tf.int32) == batch.targets, tf.float32))

    def texts(self, outputs: tf.Tensor, batch: Batch, questions: Sequence[Question]) -> list[str]:
        return [self.description["answers"][at] for at in tf.argmax(outputs, axis=1).numpy()]

    def answers(
        self,
        outputs_for: Callable[[Columns], tf.Tensor],
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> Answers:
        """The offsets are those of the last token that is the answer, or else -1."""
        columns = story_columns(context, question, self.description)
        shares = tf.nn.softmax(outputs_for({**columns, "story": columns["story"].to_tensor()}))
        answer = tf.gather(self.description["answers"], tf.argmax(shares, axis=1))
        tokens = tokenize(context, rules_of(self.description))
        owners = tokens.words.value_rowids()
        is_answer = tokens.words.values == tf.gather(answer, owners)

        def last_of(offsets: tf.Tensor) -> tf.Tensor:
            offsets = tf.where(is_answer, offsets, -1)
            return tf.maximum(tf.math.unsorted_segment_max(offsets, owners, tf.size(context)), -1)

        start, end = last_of(tokens.starts), last_of(tokens.ends)
        confidence = tf.reduce_max(shares, 1)
        return {"answer": answer, "start": start, "end": end, "confidence": confidence}
