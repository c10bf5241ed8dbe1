"""A batch of sentences, and the forms of its words that the models read."""

import tensorflow as tf

_HASHES = 2**31
SHAPES = (
    (r"[\p{Ll}\p{Lo}\p{Lm}\p{M}]+", "x"),
    (r"[\p{Lu}\p{Lt}]", "X"),
    ("XX+", "XX"),
    (r"\p{N}+", "d"),
)
"""The replacements that turn a token into its shape, in order."""


class Words:
    """The tokens of all sentences in a row. The forms are computed once for each distinct token.

    Attributes:
        lengths: The number of tokens of each sentence.
        distinct, places: Token i is `distinct[places[i]]`.
        plain: Each distinct token in lower case, with 0 for every digit.
        shapes: Its pattern of capitals, such as "Xx-d" for "Apollo-11".
        states: A frozen encoder's states of each token, [tokens, layers, width], if there is one.
    """

    def __init__(
        self, tokens: tf.Tensor, lengths: tf.Tensor, states: tf.Tensor | None = None
    ) -> None:
        self.tokens, self.lengths, self.states = tokens, tf.cast(lengths, tf.int32), states
        self.distinct, self.places = tf.unique(tokens)
        self.plain = tf.strings.regex_replace(tf.strings.lower(self.distinct, "utf-8"), r"\pN", "0")
        self.shapes = self.distinct
        for pattern, mark in SHAPES:
            self.shapes = tf.strings.regex_replace(self.shapes, pattern, mark)

    def by_sentence(self, values: tf.Tensor) -> tf.RaggedTensor:
        return tf.RaggedTensor.from_row_lengths(
            values, tf.cast(self.lengths, tf.int64), validate=False
        )

    def affixes(self) -> tf.Tensor:
        """Returns hashes of the first 1 to 3 and the last 1 to 4 characters, [distinct, 7]."""
        size = tf.strings.length(self.plain, unit="UTF8_CHAR")
        cuts = [(tf.zeros_like(size), count) for count in (1, 2, 3)]
        cuts += [(tf.maximum(size - count, 0), count) for count in (1, 2, 3, 4)]
        parts = [
            tf.strings.substr(self.plain, start, tf.fill(tf.shape(size), count), "UTF8_CHAR")
            for start, count in cuts
        ]
        return hashed(tf.stack(parts, axis=1) + [str(place) for place in range(len(cuts))])


def hashed(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, _HASHES)


def positions(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how many tokens of its sentence come before each token, and how many after it."""
    ends, token = tf.cumsum(lengths), tf.range(tf.reduce_sum(lengths))
    sentence = tf.searchsorted(ends, token, side="right")
    return token - tf.gather(ends - lengths, sentence), tf.gather(ends, sentence) - 1 - token
