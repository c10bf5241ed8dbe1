"""Replaces characters by a table, as lower-casing and SentencePiece's normalization do."""

import base64
import functools
from collections.abc import Mapping

import numpy as np
import regex
import tensorflow as tf

from casmas_tf.preprocessing.pieces.parts import (
    AROUND,
    character_ranges,
    characters_of,
    cut,
    table_of,
)

_LONGEST_KEY = 5  # In bytes. `tokenizers` looks up a longer grapheme character by character.


class Replacements:
    """Replaces single characters. A text that has none of them costs only one match."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self.table = table_of(replacements, range(len(replacements)))
        self._new = np.array(["", *replacements.values()], object)
        self._affected = f"(?s).*[{character_ranges(old[-1] for old in replacements)}].*"

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        rows = tf.where(tf.strings.regex_full_match(texts, self._affected))
        return tf.cond(
            tf.size(rows) > 0,
            lambda: tf.tensor_scatter_nd_update(
                texts, rows, self._replaced(tf.gather_nd(texts, rows), tf.constant(self._new))
            ),
            lambda: texts,
        )

    def _replaced(self, texts: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        owners, characters = characters_of(texts)
        found = self.table.lookup(characters)
        characters = tf.where(found < 0, characters, tf.gather(new, found + 1))
        return tf.strings.unsorted_segment_join(characters, owners, tf.size(texts))


class CharacterMap(Replacements):
    """SentencePiece's `precompiled_charsmap`, applied as `tokenizers` does.

    A short grapheme, such as a letter with an accent, is replaced as a whole if it begins with a
    key. The rest of that grapheme is lost.
    """

    def __init__(self, encoded: str) -> None:
        super().__init__(_shortest_keys(base64.b64decode(encoded)))

    def _replaced(self, texts: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        owners, parts = cut(tf.strings.regex_replace(texts, _joined_grapheme(), AROUND))
        widths = list(range(1, _LONGEST_KEY + 1))
        starts = tf.strings.substr(parts[:, None], [0] * _LONGEST_KEY, widths)
        found = tf.reduce_max(self.table.lookup(starts), axis=1)
        is_whole = (found >= 0) & (tf.strings.length(parts) <= _LONGEST_KEY)
        is_whole &= tf.strings.regex_full_match(parts, _joined_grapheme())
        parts = tf.where(is_whole, tf.gather(new, found + 1), super()._replaced(parts, new))
        return tf.strings.unsorted_segment_join(parts, owners, tf.size(texts))


def _shortest_keys(charsmap: bytes) -> dict[str, str]:
    """Returns the short keys that begin with no other key, and what replaces each.

    The map is the size of a trie, the trie as a double array of the darts-clone library, and the
    replacements, each ended by a null byte.
    """
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, offset=4).astype(np.int64)
    labels, ends_key = units & 0x800000FF, units & 0x100 > 0
    children = np.arange(len(units)) ^ ((units >> 10) << ((units & 0x200) >> 6))
    octets, replacements, nodes = np.arange(1, 256), {}, [(b"", 0)]
    for key, node in nodes:  # The list grows as the trie is walked.
        if ends_key[node]:
            start = 4 + size + (units[children[node]] & 0x7FFFFFFF)
            replacements[key.decode()] = charsmap[start : charsmap.index(0, start)].decode()
        elif len(key) < _LONGEST_KEY:
            following = octets[labels[children[node] ^ octets] == octets].tolist()
            nodes += [(key + bytes([octet]), children[node] ^ octet) for octet in following]
    return replacements


@functools.cache
def _joined_grapheme() -> str:
    """Matches a grapheme of several characters, by the rules that a short one can meet."""
    codes = np.r_[:0xD800, 0xE000:0x20000, 0xE0000:0xE1000]
    characters = codes.astype("<u4").tobytes().decode("utf-32-le")

    def ranges(*kinds: str) -> str:
        properties = "".join(rf"\p{{Grapheme_Cluster_Break={kind}}}" for kind in kinds)
        return character_ranges(regex.findall(f"[{properties}]", characters))

    before, base = f"[{ranges('Prepend')}]", f"[^{ranges('Control', 'CR', 'LF')}]"
    after = f"[{ranges('Extend', 'ZWJ', 'SpacingMark')}]"
    return rf"\r\n|{before}+{base}{after}*|{base}{after}+"
