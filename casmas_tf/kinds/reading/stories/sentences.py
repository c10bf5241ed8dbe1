"""Splits stories into sentences, and gives their members a batch as its distinct sentences."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.description import ReadingDescription, rules_of
from casmas_tf.kinds.reading.preprocessor import Columns, QuestionPreprocessor, sentence_texts
from casmas_tf.preprocessing.word_forms import Words

_SENTENCE_BREAK = "([.?!][ \t]|[\u3002\uff1f\uff01])"


class Sentences:
    """Stories and their questions. A sentence that occurs several times is read only once.

    A "slot" is one sentence of one story. Slots are in a row, each story's latest sentence first.

    Args:
        stories: [questions, sentences], with tabs between the words, and padded with "".

    Attributes:
        words: The tokens of the distinct sentences, among which the questions count too.
        rows: Each token's place in the vocabulary, or 0, and `holders` its distinct sentence.
        asked, told: The distinct sentence of each question, and of each slot.
        owners, ages: Each slot's story, and how many sentences have followed it.
    """

    def __init__(
        self, stories: tf.Tensor, questions: tf.Tensor, vocabulary: tf.lookup.StaticHashTable
    ) -> None:
        self.count, self.is_real = tf.size(questions), stories != ""
        self._places = tf.where(self.is_real)
        self.owners, self.ages = tf.unstack(self._places, 2, axis=1)
        texts = tf.concat([questions, tf.gather_nd(stories, self._places)], axis=0)
        distinct, numbers = tf.unique(texts)
        self.asked, self.told = numbers[: self.count], numbers[self.count :]
        split = tf.strings.split(distinct, "\t")
        self.words, self.holders = Words(split.values, split.row_lengths()), split.value_rowids()
        self._kinds, self._kind_of = tf.unique(tf.strings.lower(self.words.distinct, "utf-8"))
        self.rows = tf.gather(vocabulary.lookup(self.words.plain), self.words.places)

    @functools.cached_property
    def bags(self) -> tf.Tensor:
        """[distinct sentences, distinct words]. 1 where a sentence has a word, in any case."""
        words = tf.cast(tf.gather(self._kind_of, self.words.places), tf.int64)
        shape = tf.cast([tf.size(self.words.lengths), tf.size(self._kinds)], tf.int64)
        ones = tf.ones_like(words, tf.float32)
        return tf.minimum(tf.scatter_nd(tf.stack([self.holders, words], 1), ones, shape), 1.0)

    @functools.cached_property
    def bag_rows(self) -> tf.Tensor:
        """The place in the vocabulary of each word of `bags`."""
        words = tf.gather(self._kind_of, self.words.places)
        return tf.math.unsorted_segment_max(self.rows, words, tf.size(self._kinds))

    def of_sentences(self, values: tf.Tensor) -> tf.Tensor:
        """Sums the values of each distinct sentence's tokens."""
        return tf.math.unsorted_segment_sum(values, self.holders, tf.size(self.words.lengths))

    def of_stories(self, values: tf.Tensor) -> tf.Tensor:
        """Sums the values of each story's slots."""
        return tf.math.unsorted_segment_sum(values, self.owners, self.count)

    def to_slots(self, values: tf.Tensor) -> tf.Tensor:
        """Gives each slot the value of its story."""
        return tf.gather(values, self.owners)

    def padded(self, values: tf.Tensor) -> tf.Tensor:
        """Turns a number for each slot into [questions, sentences]."""
        return tf.scatter_nd(self._places, values, tf.shape(self.is_real, tf.int64))

    def unpadded(self, padded: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(padded, self._places)

    def softmax(self, scores: tf.Tensor) -> tf.Tensor:
        """Turns a score for each slot into shares of its story, [slots, 1]."""
        shares = tf.nn.softmax(tf.where(self.is_real, self.padded(scores), -1e9))
        return self.unpadded(shares)[:, None]


class StoryPreprocessor(QuestionPreprocessor):
    def columns_of(self, questions: Sequence[Question]) -> Columns:
        context, asked = (tf.constant([row[at] for row in questions]) for at in range(2))
        return story_columns(context, asked, self.description)

    def read(self, columns: Columns) -> Sentences:
        return Sentences(columns["story"], columns["question"], self.vocabulary)


def story_columns(
    context: tf.Tensor, question: tf.Tensor, description: ReadingDescription
) -> Columns:
    """A story that has more sentences than the description's `window` loses its earliest ones."""
    context = tf.strings.unicode_transcode(context, "UTF-8", "UTF-8")
    lines = tf.strings.split(tf.strings.regex_replace(context, _SENTENCE_BREAK, "\\1\n"), "\n")
    distinct, places = tf.unique(lines.values)
    texts, asked = (sentence_texts(raw, rules_of(description)) for raw in (distinct, question))
    lines = lines.with_values(tf.gather(texts, places))
    stories = tf.ragged.boolean_mask(lines, lines.with_values(lines.values != ""))
    return {"story": stories[:, ::-1][:, : description["window"]], "question": asked}
