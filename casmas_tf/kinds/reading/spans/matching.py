"""What a window and its question have in common, as features of the window's tokens."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from casmas_tf.backbone.model import Backbone
from casmas_tf.backbone.words import WordSequences, word_pieces
from casmas_tf.cells.alignment import stems_of
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.preprocessor import Columns
from casmas_tf.preprocessing.word_forms import Words, hashed

FEATURES, SIMILARITIES, READ_LAYERS = 42, 27, 3
MIDDLE_LAYER = 1  # Of those. An encoder's last layer is fitted to its own pretraining task.
SENTENCE_END = "[.?!\u3002\uff1f\uff01\u0964]"

_COMMON_WORDS, _RAREST = 300, 3000
_REACHES = (1.5, 6.0)

StatesOf = Callable[[tf.Tensor], tf.Tensor]
"""Maps texts with tabs between their words to a frozen encoder's states of all words in a row."""


class Matching:
    """A batch of windows and their questions. The tokens of all windows come first in `words`.

    A "padded" tensor is [questions, tokens of the longest text, ...].

    Attributes:
        columns: As `WindowPreprocessor` describes them.
        tokens: How many tokens the windows have together.
        ranks: Each distinct word's place in the vocabulary, or 0.
        asks: [questions, 2]. Hashes of the first question word, such as "how", and of that word
            with the next one, such as "how many".
    """

    def __init__(
        self,
        columns: Columns,
        states_of: StatesOf | None,
        vocabulary: tf.lookup.StaticHashTable,
        description: ReadingDescription,
        backbone: Backbone,
    ) -> None:
        self.columns, self._states_of, self._backbone = columns, states_of, backbone
        self._texts = texts = tf.concat([columns["window"], columns["question"]], axis=0)
        split, self.size = tf.strings.split(texts, "\t"), description["window"]
        self.words = words = Words(split.values, split.row_lengths())
        self.ranks, self.count = vocabulary.lookup(words.plain), tf.size(texts) // 2
        self._lengths = tf.split(words.lengths, 2)
        self.tokens = tf.reduce_sum(self._lengths[0])
        self.in_window, self.in_question = (tf.sequence_mask(own) for own in self._lengths)
        self._places = [tf.where(mask) for mask in (self.in_window, self.in_question)]
        self.owners = self._places[0][:, 0]

        known = tf.constant(description["question_words"], tf.string)
        self._is_asking = self.of_words(tf.reduce_any(words.plain[:, None] == known, axis=1))[1]
        has_one = tf.reduce_any(self._is_asking, axis=1)
        self._ask = tf.argmax(tf.cast(self._is_asking, tf.int32), axis=1, output_type=tf.int32)
        keys = tf.pad(self.of_words(hashed(words.plain))[1], [[0, 0], [0, 1]])
        first, second = (tf.gather(keys, self._ask + at, batch_dims=1) for at in (0, 1))
        self.asks = tf.where(has_one[:, None], tf.stack([first, first * 31 + second], 1), 0)

    def padded(self, values: tf.Tensor, side: int = 0) -> tf.Tensor:
        """Pads the values of the windows' tokens, or with `side=1` those of the questions'."""
        mask = (self.in_window, self.in_question)[side]
        shape = tf.concat([tf.shape(mask, tf.int64), tf.shape(values, tf.int64)[1:]], axis=0)
        rows = tf.scatter_nd(self._places[side], values, shape)
        return tf.ensure_shape(rows, [None, None, *values.shape[1:]])

    def unpadded(self, padded: tf.Tensor, side: int = 0) -> tf.Tensor:
        return tf.gather_nd(padded, self._places[side])

    def both(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Pads the values of all tokens, as those of the windows and those of the questions."""
        return self.padded(values[: self.tokens]), self.padded(values[self.tokens :], 1)

    def of_words(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Like `both`, for values of the distinct words."""
        return self.both(tf.gather(values, self.words.places))

    @functools.cached_property
    def states(self) -> list[tf.Tensor]:
        """A frozen encoder's states from each of three layers, [tokens, width]."""
        assert self._states_of
        layers = tf.unstack(self._states_of(self._texts), READ_LAYERS, axis=1)
        return [tf.cast(layer, tf.float32) for layer in layers]

    @functools.cached_property
    def together(self) -> WordSequences:
        """Each question followed by its window, as the pretrained encoder reads them."""
        pieces = word_pieces(self._backbone, self.words.tokens[: self.tokens])
        questions = self._backbone.split(
            tf.strings.regex_replace(self.columns["question"], "\t", " ")
        )
        return WordSequences(self._backbone, pieces, self._lengths[0], questions)

    @functools.cached_property
    def spellings(self) -> tf.Tensor:
        """[distinct, 3]. Hashes of a word's shape, its ending, and the word itself if common."""
        plain = self.words.plain
        size = tf.strings.length(plain, unit="UTF8_CHAR")
        endings = tf.strings.substr(plain, tf.maximum(size - 2, 0), size * 0 + 2, "UTF8_CHAR")
        is_number = tf.strings.regex_full_match(plain, "[0,.]+")
        is_common = (self.ranks > 0) & (self.ranks <= _COMMON_WORDS)
        common = tf.where(is_common | is_number, plain, "")
        return hashed(tf.stack([self.words.shapes, endings, common], axis=1) + list("012"))

    @functools.cached_property
    def features(self) -> tf.Tensor:
        """[tokens of the windows, FEATURES]. Most say how much of the question lies nearby."""
        lower = tf.strings.lower(self.words.distinct, "utf-8")
        same, alike = (self._same(own) for own in (lower, stems_of(lower)))
        matches, shares = (same + alike) / 2, self._shares
        earlier = tf.pad(alike[:, :-1, :-1], [[0, 0], [1, 0], [1, 0]])
        in_sentences, bigrams = (self._by_sentence(own) for own in (matches, alike * earlier))

        # A word that many sentences have says little about which of them holds the answer.
        local = shares / tf.maximum(tf.reduce_sum(in_sentences, axis=1), 1.0)
        local = tf.math.divide_no_nan(local, tf.reduce_sum(local, axis=1, keepdims=True))
        covered = [_weighted(in_sentences, own) for own in (shares, local)]
        covered.append(_weighted(bigrams, shares))
        of_sentences = [
            *covered,
            *(own - tf.reduce_max(own, axis=1, keepdims=True) for own in covered),
            tf.pad(covered[1][:, :-1], [[0, 0], [1, 0]]),
        ]
        of_tokens = [
            *tf.unstack(
                tf.gather(tf.stack(of_sentences, 2), self._sentences, batch_dims=1), axis=2
            ),
            *(tf.reduce_max(own, axis=2) for own in (same, alike, alike * earlier)),
            self._rarities[0],
            tf.reduce_max(matches * self._rarities[1][:, None], axis=2),
        ]
        channels = matches @ tf.stack([3 * local, *self._roles], axis=2)
        return self.unpadded(tf.concat([tf.stack(of_tokens, 2), self._around(channels)], axis=2))

    @functools.cached_property
    def question_features(self) -> tf.Tensor:
        """[tokens of the questions, 3]. Whether a word asks, its rarity, and a mark."""
        own = [tf.cast(self._is_asking, tf.float32), self._rarities[1]]
        return self.unpadded(tf.stack([*own, tf.ones_like(own[0])], axis=2), 1)

    @functools.cached_property
    def similarities(self) -> tf.Tensor:
        """Like `features`, from the cosines between a frozen encoder's states."""
        # One gather pads wide rows much faster than `both`. Padding repeats the first token.
        found, places = [], self.both(tf.range(tf.size(self.words.tokens)))
        for states in self.states:
            rows, others = (tf.gather(states, own) for own in places)
            cosines = tf.matmul(rows, others, adjoint_b=True) / states.shape[1]
            real = tf.cast(self.in_window, tf.float32)[..., None]
            means = tf.reduce_sum(cosines * real, 1, keepdims=True) / tf.reduce_sum(
                real, 1, keepdims=True
            )
            matches = 3 * tf.nn.relu(cosines - means) * real
            covered = _weighted(self._by_sentence(matches), self._shares)
            sentences = tf.stack([covered, covered - tf.reduce_max(covered, 1, keepdims=True)], 2)
            best = tf.reduce_max(matches * self._rarities[1][:, None], axis=2, keepdims=True)
            asked = tf.gather(matches, self._ask[:, None], axis=2, batch_dims=1)
            found += [tf.gather(sentences, self._sentences, batch_dims=1), asked]
            found += [self._around(best), matches @ self._roles[2][..., None]]
        return self.unpadded(tf.concat(found, axis=2))

    def _same(self, texts: tf.Tensor) -> tf.Tensor:
        """[questions, window's tokens, question's tokens]. 1 where the two have the same text."""
        own, others = self.of_words(tf.unique(texts)[1] + 1)
        return tf.cast((own[..., None] == others[:, None]) & self.in_window[..., None], tf.float32)

    @functools.cached_property
    def _rarities(self) -> tuple[tf.Tensor, tf.Tensor]:
        """From 0 for the most common word to 1, like an inverse document frequency."""
        ranks = tf.cast(
            tf.where(self.ranks > 0, tf.minimum(self.ranks, _RAREST), _RAREST), "float32"
        )
        is_word = tf.strings.regex_full_match(self.words.plain, r".*[\pL\pN].*")
        own, others = self.of_words(tf.where(is_word, tf.math.log(ranks) / math.log(_RAREST), 0.0))
        return own, tf.where(self._is_asking, 0.0, others)

    @functools.cached_property
    def _shares(self) -> tf.Tensor:
        """How much of its question each word is. Rare words count most."""
        weights = self._rarities[1] ** 2
        return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, axis=1, keepdims=True))

    @functools.cached_property
    def _roles(self) -> list[tf.Tensor]:
        """Weights for the question's words by where they stand: before or after the question word,
        just after it, just before it, and at the question's end.
        """
        places, rarities = tf.range(tf.shape(self.in_question)[1]), self._rarities[1]
        after, to_end = (
            tf.cast(own, tf.float32)
            for own in (places - self._ask[:, None], self._lengths[1][:, None] - places)
        )
        return [
            tf.where(after < 0, 3 * self._shares, 0.0),
            tf.where(after > 0, 3 * self._shares, 0.0),
            tf.where(after > 0, rarities * 0.5 ** tf.abs(after - 1), 0.0),
            tf.where(after < 0, (0.3 + rarities) * 0.5 ** tf.abs(after + 1), 0.0),
            (0.3 + rarities) * tf.where(to_end > 1, 0.5 ** tf.abs(to_end - 2), 0.0),
        ]

    @functools.cached_property
    def _sentences(self) -> tf.Tensor:
        ends = tf.strings.regex_full_match(self.words.distinct, SENTENCE_END)
        return tf.cumsum(self.of_words(tf.cast(ends, tf.int32))[0], axis=1, exclusive=True)

    def _by_sentence(self, matches: tf.Tensor) -> tf.Tensor:
        """Returns each sentence's best match with each of the question's words."""
        most = tf.reduce_max(self._sentences) + 1
        numbers = self._sentences + most * tf.range(self.count)[:, None]
        best = tf.math.unsorted_segment_max(matches, numbers, most * self.count)
        return tf.reshape(tf.maximum(best, 0.0), [self.count, most, -1])

    def _around(self, channels: tf.Tensor) -> tf.Tensor:
        """Adds to each channel its fading sums over the earlier tokens, and over the later ones."""
        places = tf.range(tf.shape(channels)[1])
        distances = tf.cast(places[:, None] - places, tf.float32)
        sums = [
            tf.einsum("ts,bsc->btc", kernel, channels)
            for reach in _REACHES
            for away in (distances, -distances)
            for kernel in [tf.where(away > 0, tf.exp(-tf.abs(away - 1) / reach), 0.0)]
        ]
        return tf.concat([channels, *sums], axis=2)


def _weighted(by_sentence: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    return 2 * tf.reduce_sum(by_sentence * shares[:, None], axis=2)
