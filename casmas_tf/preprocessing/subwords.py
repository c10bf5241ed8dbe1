"""Cuts words into subwords, in TensorFlow's core ops: training and exports run the same code.

A subword that begins a word is written with a leading space, so "unhappy" may become " un" and
"happy". A byte that is only a part of a character is written as Python's "surrogateescape" does.
"""

import functools
import io
import sys
import unicodedata
from collections.abc import Sequence

import sentencepiece
import tensorflow as tf

from casmas_tf.tracing import traced_once

_LONGEST_SUBWORD = 16  # In bytes.
_LONGEST_WORD = 64
_MOST_A_WORD = 6


class Subwords:
    """Takes the longest known subword from the start of a word again and again, as WordPiece does.

    A byte that begins no subword is skipped.

    Args:
        longest: A subword of more bytes is never taken.
        strips_accents: Whether words are first decomposed and lose their accents, as in BERT.

    >>> owners, ids = Subwords([" un", "happy", " happy", "hap"])(tf.constant(["unhappy", "happy"]))
    >>> owners.numpy().tolist(), ids.numpy().tolist()
    ([0, 0, 1], [0, 1, 2])
    """

    def __init__(
        self,
        subwords: Sequence[str],
        *,
        longest: int = _LONGEST_SUBWORD,
        strips_accents: bool = False,
    ) -> None:
        self.size, self._strips_accents = len(subwords), strips_accents
        keys = [one.encode(errors="surrogateescape") for one in subwords]
        self._widths = sorted({1, *(min(len(key), longest) for key in keys)})
        # A value holds both the id and the length. The empty key keeps the table from being empty.
        values = [len(key) * self.size + place for place, key in enumerate(keys)]
        initializer = tf.lookup.KeyValueTensorInitializer(
            tf.constant([b"", *keys]), tf.constant([0, *values], tf.int32)
        )
        self.table = tf.lookup.StaticHashTable(initializer, 0)

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns, for each subword in order, the position of its word and its own id."""
        words = _without_accents_in_graph(words) if self._strips_accents else words
        words = tf.strings.substr(tf.strings.join([" ", words]), 0, _LONGEST_WORD)
        size = max(self.size, 1)
        lengths = tf.strings.length(words)
        ends = tf.cumsum(lengths + 1)  # Each word gets a last position with nothing left.
        positions = tf.range(tf.reduce_sum(lengths + 1))
        owners, starts = tf.searchsorted(ends, positions, side="right"), ends - lengths - 1
        rests = tf.strings.substr(
            tf.gather(words, owners),
            positions - tf.gather(starts, owners),
            tf.fill(tf.shape(positions), self._widths[-1]),
        )
        widths = tf.constant(self._widths)
        longest = tf.reduce_max(
            self.table.lookup(tf.strings.substr(rests[:, None], 0 * widths, widths)), axis=1
        )
        following = tf.minimum(
            positions + tf.maximum(longest // size, 1), tf.gather(ends - 1, owners)
        )
        visited = [starts]
        while len(visited) < _MOST_A_WORD:
            visited.append(tf.gather(following, visited[-1]))
        found = tf.gather(longest, tf.stack(visited, axis=1))
        places = tf.where(found > 0)
        return tf.cast(places[:, 0], tf.int32), tf.gather_nd(found, places) % size


def without_accents(text: str) -> str:
    """Decomposes a text, and drops the marks that take no space.

    >>> without_accents("crème brûlée")
    'creme brulee'
    """
    letters = unicodedata.normalize("NFD", text)
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")


@functools.cache
def _accented() -> dict[int, str]:
    """Returns what `without_accents` makes of each character that it changes."""
    return {
        code: without_accents(letter)
        for code, letter in enumerate(map(chr, range(sys.maxunicode + 1)))
        if unicodedata.category(letter) == "Mn" or not unicodedata.is_normalized("NFD", letter)
    }


def _without_accents_in_graph(words: tf.Tensor) -> tf.Tensor:
    codes, plain = tf.constant(list(_accented())), tf.constant(list(_accented().values()))
    ours = tf.strings.unicode_decode(words, "UTF-8")
    places = tf.searchsorted(codes[:-1], ours.values)
    letters = tf.where(
        tf.gather(codes, places) == ours.values,
        tf.gather(plain, places),
        tf.strings.unicode_encode(ours.values[:, None], "UTF-8"),
    )
    return tf.strings.unsorted_segment_join(letters, ours.value_rowids(), ours.nrows())


def learn_subwords(words: Sequence[str], size: int) -> list[str]:
    """Learns at most `size` subwords from running words, by byte-pair encoding."""
    if not words:
        return []
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(word[:_LONGEST_WORD] for word in words),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + len(set("".join(words))) + 4,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = (learned.id_to_piece(n) for n in range(3, len(learned)))  # After <unk>, <s> and </s>.
    return list(dict.fromkeys(piece.replace("\u2581", " ") for piece in pieces))


@traced_once
def character_ngrams(
    words: tf.Tensor, widths: Sequence[int], buckets: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns, for each n-gram of the words with a space around them, its word and its hash."""
    words = tf.strings.join(
        [" ", tf.strings.substr(words, 0, _LONGEST_WORD, unit="UTF8_CHAR"), " "]
    )
    starts = tf.range(_LONGEST_WORD + 1)[:, None]
    fits = starts + tf.constant(widths) <= tf.strings.length(words, unit="UTF8_CHAR")[:, None, None]
    owners, starts, kinds = tf.unstack(tf.cast(tf.where(fits), tf.int32), axis=1)
    ngrams = tf.strings.substr(
        tf.gather(words, owners), starts, tf.gather(widths, kinds), unit="UTF8_CHAR"
    )
    return owners, tf.strings.to_hash_bucket_fast(ngrams, buckets)
