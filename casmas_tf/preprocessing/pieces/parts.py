"""What the steps of a tokenizer share."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError

CUT = b"\xff"  # Marks where a text is to be cut. UTF-8 never has this byte.
AROUND = CUT + rb"\0" + CUT  # The rewrite that cuts before and after a match.
SPACES = r"\t-\r\x{85}\p{Z}"  # The \s of TensorFlow's patterns knows only ASCII.


class Model(Protocol):
    """Cuts words into the pieces of a vocabulary."""

    pieces: list[str]
    unknown: int
    table: tf.lookup.StaticHashTable

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns, for each piece in order, the position of its word and its own id."""


def cut(marked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns, for each part between the marks that is not empty, its text's position and itself.

    >>> [found.numpy().tolist() for found in cut(tf.constant([b"", b"a" + CUT + CUT + b"b"]))]
    [[1, 1], [b'a', b'b']]
    """
    places, parts, _ = tf.raw_ops.StringSplit(input=marked, delimiter=CUT, skip_empty=True)
    return tf.cast(places[:, 0], tf.int32), parts


def characters_of(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns, for each character in order, its text's position and itself."""
    return cut(tf.strings.regex_replace(texts, "(?s).", rb"\0" + CUT))


def positions(mask: tf.Tensor) -> tf.Tensor:
    """Returns where a vector is true. Gathering by these takes fewer ops than `boolean_mask`."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def order_by(keys: tf.Tensor) -> tf.Tensor:
    """A stable `argsort` of small integers, in fewer ops."""
    return tf.math.top_k(-keys, tf.size(keys)).indices


def row_splits(rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns where each of `count` rows begins among these sorted rows, and the last ends."""
    return tf.searchsorted(rows[None], tf.range(count + 1)[None])[0]


def table_of(
    keys: Iterable[Any], values: Iterable[int], key_type: tf.DType = tf.string
) -> tf.lookup.StaticHashTable:
    """Returns a table that gives -1 for any other key."""
    # An empty table cannot be made, hence the further key.
    all_keys = np.array([*keys, CUT if key_type == tf.string else -1], key_type.as_numpy_dtype)
    initializer = tf.lookup.KeyValueTensorInitializer(
        tf.constant(all_keys), np.array([*values, -1], np.int32)
    )
    return tf.lookup.StaticHashTable(initializer, -1)


def pieces_by_id(ids: Mapping[str, int]) -> list[str]:
    """Lists a vocabulary. An id that no piece has gets an empty one."""
    pieces = [""] * (max(ids.values()) + 1)
    for piece, number in ids.items():
        pieces[number] = piece
    return pieces


def character_ranges(characters: Iterable[str]) -> str:
    r"""Returns what stands between the brackets of a pattern that matches these characters.

    >>> print(character_ranges("abcx"))
    \x{61}-\x{63}\x{78}-\x{78}
    """
    codes = set(map(ord, characters))
    firsts = sorted(code for code in codes if code - 1 not in codes)
    lasts = sorted(code for code in codes if code + 1 not in codes)
    return "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in zip(firsts, lasts, strict=True))


def unsupported(what: str, value: Any) -> UserError:
    return UserError(
        f"The model's tokenizer.json has {what} {value!r}, which casmas cannot run. "
        "Choose a model with a tokenizer like that of BERT, MPNet, RoBERTa or XLM-RoBERTa."
    )
