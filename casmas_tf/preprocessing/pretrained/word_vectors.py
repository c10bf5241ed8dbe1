"""GloVe and word2vec text files."""

import gzip
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from casmas_tf.bars import Bar
from casmas_tf.data.text_files import GZIP_START
from casmas_tf.errors import UserError
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder, digest_of_files
from casmas_tf.preprocessing.words import UNKNOWN, Vocabulary, tokenize


class WordVectors(FrozenEncoder):
    """A word is looked up as it is written, then in lower case. An unknown one gets zeros."""

    def __init__(self, path: Path) -> None:
        vectors: dict[str, np.ndarray] = {}
        for word, vector in read_vectors(path, "--embeddings"):
            vectors.setdefault(word, vector)
        self._listed = len(vectors)
        # Texts are composed to NFC. These keys come last, since cached states are found by ids.
        for word, vector in list(vectors.items()):
            vectors.setdefault(unicodedata.normalize("NFC", word), vector)
        rows = list(vectors.values())
        self._vocabulary = Vocabulary(list(vectors), max_tokens=0)
        self.pieces = ["(unknown)", *vectors]
        self._vectors = tf.Variable(np.stack([0 * rows[0], *rows]), trainable=False)
        super().__init__(
            str(path), digest_of_files([path]), [self._vocabulary.table, self._vectors]
        )

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        words = tokenize(texts, lower=False, version=1)
        written, lowered = map(self._ids, (words, tf.strings.lower(words, encoding="utf-8")))
        return tf.where(written == UNKNOWN, lowered, written)

    def _ids(self, words: tf.RaggedTensor) -> tf.RaggedTensor:
        ids = self._vocabulary.lookup(words)
        return ids if self.is_exact else tf.where(ids > self._listed, UNKNOWN, ids)

    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        return tf.gather(self._vectors, tokens.flat_values)[:, None]


def read_vectors(path: Path, flag: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each word and its vector. Errors name the `flag` that gave the file.

    word2vec begins with the counts. A few of GloVe's words hold spaces, and match no token.
    """
    with path.open("rb") as file:
        opener = gzip.open if file.read(len(GZIP_START)) == GZIP_START else open
    width, found = 0, False
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        counted = Bar(lines, "word vectors", unit=" words", delay=5)
        for number, line in enumerate(counted, start=1):
            fields = line.rstrip("\r\n \t").replace("\t", " ").split(" ")
            counts = number == 1 and len(fields) == 2 and all(map(str.isdigit, fields))
            if counts or fields == [""]:
                continue
            width = width or max(1, len(fields) - 1)
            if (vector := _numbers(fields[1:][-width:])) is None or len(vector) != width:
                raise UserError(
                    f"{flag}: {path}, line {number}: expected a word and then {width} finite "
                    "numbers, as GloVe and word2vec write text. Save a binary file as text."
                )
            if len(fields) == width + 1 and fields[0]:
                found = True
                yield fields[0], vector
    if not found:
        raise UserError(f"{flag}: {path} holds no vectors.")


def _numbers(fields: list[str]) -> np.ndarray | None:
    try:
        vector = np.array(fields, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
