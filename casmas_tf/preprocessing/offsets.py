"""Splits raw text into tokens with their character offsets, in standard TensorFlow ops."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from casmas_tf.data import token_rules
from casmas_tf.data.token_rules import Rules
from casmas_tf.data.words import composes
from casmas_tf.preprocessing.composing import composed

_CUT = "\x01"


class Tokens(NamedTuple):
    """The tokens of some texts.

    Attributes:
        words: Each text's tokens as a model reads them.
        written: All tokens in a row, as the texts spell them.
        starts, ends: For all tokens in a row, the first character and the one after the last.
    """

    words: tf.RaggedTensor
    written: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


def tokenize(texts: tf.Tensor, rules: Rules) -> Tokens:
    # No replacement changes the number of characters, except by adding cuts.
    texts = tf.strings.regex_replace(_valid(texts), token_rules.SPACE, " ")
    for pattern in (token_rules.unspaced_pattern(rules), token_rules.token_pattern(rules)):
        texts = tf.strings.regex_replace(texts, pattern, _CUT + r"\0" + _CUT)
    if endings := token_rules.ending_pattern(rules):
        pattern = rf"({token_rules.before_ending(rules)})((?:{endings})\x01)"
        texts = tf.strings.regex_replace(texts, pattern, rf"\1{_CUT}\2")
    pieces = tf.strings.split(texts, _CUT)
    tokens = _kept(pieces, tf.strings.regex_full_match(pieces.values, "[^ ]+"), rules, gap=0)
    return _expanded(tokens, rules["multiwords"]) if rules.get("multiwords") else tokens


def split_at_tabs(texts: tf.Tensor, rules: Rules) -> Tokens:
    """Takes the tokens as they are given. Even an empty one counts, unless the text is empty."""
    pieces = tf.strings.split(_valid(texts), "\t")
    return _kept(pieces, tf.gather(texts != "", pieces.value_rowids()), rules, gap=1)


def _valid(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def _kept(pieces: tf.RaggedTensor, is_token: tf.Tensor, rules: Rules, gap: int) -> Tokens:
    """`gap` is the number of the text's characters that lie between two pieces."""
    rows, lengths = pieces.value_rowids(), tf.strings.length(pieces.values, unit="UTF8_CHAR")
    before = tf.cumsum(lengths + gap, exclusive=True)
    starts = before - tf.gather(before, tf.gather(pieces.row_starts(), rows))
    written, rows, starts, ends = (
        tf.boolean_mask(one, is_token) for one in (pieces.values, rows, starts, starts + lengths)
    )
    words = composed(written) if composes(rules) else written
    ragged = tf.RaggedTensor.from_value_rowids(words, rows, pieces.nrows(), validate=False)
    return Tokens(ragged, written, starts, ends)


def _expanded(tokens: Tokens, multiwords: Mapping[str, Sequence[str]]) -> Tokens:
    """Replaces each written word with its tokens, which all get that word's offsets."""
    distinct, places = tf.unique(tokens.words.values)
    is_same = tf.concat(
        [tf.zeros_like(distinct, tf.bool)[:, None], distinct[:, None] == [*multiwords]], 1
    )
    entries = tf.gather(tf.argmax(tf.cast(is_same, tf.int32), axis=1), places)
    parts = tf.gather(tf.ragged.constant([[""], *multiwords.values()]), entries)
    words, written, starts, ends, rows, entries = (
        tf.gather(one, parts.value_rowids())
        for one in (tokens.words.values, *tokens[1:], tokens.words.value_rowids(), entries)
    )
    words, written = (tf.where(entries > 0, parts.values, one) for one in (words, written))
    ragged = tf.RaggedTensor.from_value_rowids(words, rows, tokens.words.nrows(), validate=False)
    return Tokens(ragged, written, starts, ends)
