"""The linear path for stories."""

from types import MappingProxyType

import tensorflow as tf

from casmas_tf.kinds.reading.member import ReadingMember
from casmas_tf.kinds.reading.space import STORY_ROWS
from casmas_tf.kinds.reading.stories.objective import ListedAnswers
from casmas_tf.kinds.reading.stories.sentences import Sentences
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.word_forms import hashed
from casmas_tf.spaces.model_spec import MemberSpec


class LinearStories(ReadingMember):
    """Weighs the words of the question, and of the latest sentence that shares most with it."""

    feeds = (ListedAnswers,)
    usual = MappingProxyType({"most_features": STORY_ROWS})

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        rows = int(self._choices["most_features"])
        self.add("word_weights", [rows, len(self.description["answers"])], 0.0)

    def __call__(self, read: Sentences, seed: tf.Tensor | None = None) -> tf.Tensor:
        asked = tf.gather(read.bags, read.asked)
        rarities = tf.math.log(tf.cast(tf.where(read.bag_rows > 0, read.bag_rows, 999), tf.float32))
        shared = tf.gather(read.bags, read.told) * read.to_slots(asked)
        scores = read.padded(tf.linalg.matvec(shared, tf.round(rarities / 2)) + 1)
        # A story without sentences falls back on its question.
        sentences = tf.concat([read.padded(read.told), read.asked[:, None]], axis=1)
        best = tf.gather(
            sentences,
            tf.argmax(tf.pad(scores, [[0, 0], [0, 1]], constant_values=0.5), 1),
            batch_dims=1,
        )
        words = read.words.by_sentence(tf.gather(hashed(read.words.plain), read.words.places))
        question, fact = tf.gather(words, read.asked), tf.gather(words, best)
        first = tf.gather(question.values, question.row_starts())
        count = tf.cast(tf.reduce_sum(tf.gather(read.bags, best) * asked, axis=1), tf.int64)
        keys = [question, fact * 31 + first[:, None], (first * 37 + count)[:, None]]
        return tf.reduce_sum(self.rows("word_weights", tf.concat(keys, axis=1)), axis=1)

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return task.description["mean_tokens"] * 5e-6
