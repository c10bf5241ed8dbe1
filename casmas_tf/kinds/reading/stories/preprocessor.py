"""Splits stories into the `Sentences` that their members read."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.description import ReadingDescription, rules_of
from casmas_tf.kinds.reading.preprocessor import Columns, QuestionPreprocessor, sentence_texts
from casmas_tf.kinds.reading.stories.sentences import Sentences

_SENTENCE_BREAK = "([.?!][ \t]|[\u3002\uff1f\uff01])"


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
