"""Turns passages and questions into the `Matching` that the members for spans read."""

import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.frozen_encoders import encoder_of
from casmas_tf.data.token_rules import Rules
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.preprocessor import Columns, QuestionPreprocessor, sentence_texts
from casmas_tf.kinds.reading.spans.matching import READ_LAYERS, Matching, StatesOf
from casmas_tf.kinds.reading.spans.windows import windows_of
from casmas_tf.models.member import Member, Network
from casmas_tf.models.preprocessor import Examples
from casmas_tf.preprocessing.offsets import tokenize
from casmas_tf.preprocessing.pretrained.by_word import ByWord
from casmas_tf.preprocessing.word_forms import hashed
from casmas_tf.preprocessing.words import numbered


class WindowPreprocessor(QuestionPreprocessor):
    """A dataset's question is read only in the window that holds its answer.

    The columns are the texts of the "window" and the "question", the window's "limits", and the
    keys of the "entities". Since the answer chooses the window, a dataset's columns also have the
    "targets", which are the right spans' numbers plus 1, and the "starts" and "ends" of the tokens.
    """

    def __init__(self, description: ReadingDescription) -> None:
        super().__init__(description)
        record = description.get("encoder")
        self._frozen = ByWord(encoder_of(record), READ_LAYERS) if record else None
        self._states_of: StatesOf | None = None

    def prepare(self, data: ReadingData) -> dict[str, Examples]:
        if self._frozen:
            self._states_of = self._cached_states(self._frozen, data)
        return super().prepare(data)

    def columns_of(self, questions: Sequence[Question]) -> Columns:
        passages = {
            text: at for at, text in enumerate({question.context: 0 for question in questions})
        }
        tokens = tokenize(tf.constant(list(passages)), self.rules)
        windows = windows_of(tokens.words, self.description["window"])
        starts, splits = tokens.starts.numpy(), tokens.words.row_splits.numpy()
        ends = tokens.ends.numpy()
        firsts, limits = windows.firsts.numpy(), windows.limits.numpy()
        first_windows = np.searchsorted(windows.owners, range(len(passages) + 1))
        longest, chosen, targets, places = self.description["longest_answer"], [], [], []
        for question in questions:
            passage = passages[question.context]
            inside, (window, after) = slice(*splits[passage:][:2]), first_windows[passage:][:2]
            edges = np.reshape(question.spans, [-1, 2])
            first = inside.start + np.searchsorted(ends[inside], edges[:, 0], "right")
            last = inside.start + np.searchsorted(starts[inside], edges[:, 1], "left") - 1
            first, last = first[first <= last], last[first <= last]
            begins = firsts[window:after] + limits[window:after, 0]
            holders = window + np.searchsorted(begins, first, "right") - 1
            window = int(np.bincount(holders).argmax()) if len(holders) else window
            first, last = (edge[holders == window] - firsts[window] for edge in (first, last))
            # An answer that is too long, or that leaves the window, is learned as far as it fits.
            last = np.minimum(last, np.minimum(first + longest, limits[window, 2]) - 1)
            chosen.append(window)
            targets.append(np.unique(first * longest + last - first))
            places.append(range(firsts[window], firsts[window] + limits[window, 2]))
        entities = tf.ragged.constant([question.entities for question in questions], tf.string, 1)
        return {
            "window": tf.gather(windows.texts, chosen),
            "question": sentence_texts(
                tf.constant([question.question for question in questions]), self.rules
            ),
            "limits": tf.gather(windows.limits, chosen),
            "entities": entities.with_values(entity_keys(entities.values, self.rules)),
            "targets": _ragged([numbers + 1 for numbers in targets]),
            "starts": _ragged([starts[place] for place in places]),
            "ends": _ragged([ends[place] for place in places]),
        }

    def read(self, columns: Columns) -> Matching:
        return Matching(columns, self._states_of, self.vocabulary, self.description)

    def for_export(self, members: Sequence[Member]) -> Self:
        """Only a network reads the frozen encoder, so an export without one leaves it out."""
        exported = copy.copy(self)
        exported._states_of = None
        if self._frozen and any(isinstance(member, Network) for member in members):
            exported._states_of = functools.partial(_computed_states, self._frozen)
            exported.resources = {**self.resources, "frozen_encoder": self._frozen.tracked}
        return exported

    def _cached_states(self, frozen: ByWord, data: ReadingData) -> StatesOf:
        """Encodes every window and question once. A passage's states do not see its question."""
        by_split = map(self._texts_to_encode, data.splits.values())
        texts = list(dict.fromkeys(itertools.chain.from_iterable(by_split)))
        states_at, places = frozen.cached_states(texts), numbered(texts)
        return lambda wanted: states_at(places.lookup(wanted))

    def _texts_to_encode(self, questions: Sequence[Question]) -> list[str]:
        passages = tf.constant(list(dict.fromkeys(row.context for row in questions)))
        windows = windows_of(tokenize(passages, self.rules).words, self.description["window"])
        asked = sentence_texts(tf.constant([row.question for row in questions]), self.rules)
        return [text.decode() for texts in (windows.texts, asked) for text in texts.numpy()]


def _computed_states(frozen: ByWord, texts: tf.Tensor) -> tf.Tensor:
    """Questions about one passage share its windows, which are encoded only once."""
    distinct, places = tf.unique(texts)
    return tf.gather(frozen.states(frozen.split(distinct)), places).flat_values


def key_parts(hashes: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Their sum over a span's tokens is its key. A span is an entity if it has the same key."""
    return (hashes + 1) * ((places + 1) ** 3 * 65599 % 1_000_003)


def entity_keys(entities: tf.Tensor, rules: Rules) -> tf.Tensor:
    """An empty entity gets 0."""
    words = tokenize(entities, rules).words
    parts = key_parts(hashed(words.values), tf.ragged.range(words.row_lengths()).values)
    return tf.math.unsorted_segment_sum(parts, words.value_rowids(), words.nrows())


def _ragged(rows: Sequence[np.ndarray]) -> tf.RaggedTensor:
    values = np.concatenate(rows).astype(np.int32)
    return tf.RaggedTensor.from_row_lengths(values, list(map(len, rows)))
