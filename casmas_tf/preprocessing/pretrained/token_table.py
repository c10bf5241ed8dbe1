"""`--token_table`: the vectors of a pretrained model's tokens, without the model's layers."""

import dataclasses
import functools
import hashlib
import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.extras import import_extra, loading
from casmas_tf.preprocessing.pretrained.encoder import LATEST
from casmas_tf.preprocessing.pretrained.tokenizing import tokenizer_of
from casmas_tf.preprocessing.pretrained.word_vectors import read_vectors
from casmas_tf.preprocessing.subwords import Subwords

_COMMON_TOKENS = 16_000
_MOST_WIDTH = 128
_LONGEST_SUBWORD = 64  # In bytes. `Subwords` reads no more of a word.
_WORD_STARTS = ("\u2581", "\u0120")  # Those of SentencePiece and of GPT-2's byte pairs.

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class TokenTable:
    """Lowercase subwords as `Subwords` spells them, and their vectors [subwords, width].

    Attributes:
        splitting: The options with which `Subwords` must cut words for this table.
    """

    subwords: Sequence[str]
    vectors: np.ndarray
    splitting: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.subwords).encode() + self.vectors.tobytes()).hexdigest()

    def kept_for(self, words: Sequence[str]) -> list[str]:
        """Returns the subwords that these words are made of, and then the table's first ones.

        Tables list common tokens first, so those are the likeliest to occur in new texts.
        """
        used = self._parts_of(words)[1].tolist()
        common = range(min(_COMMON_TOKENS, len(self.subwords)))
        return [self.subwords[place] for place in dict.fromkeys([*used, *common])]

    @property
    def record(self) -> dict[str, Any]:
        """What a model stores, beside the table's name and its kept subwords."""
        record = {"width": self.kept_width}
        return {**record, "splitting": dict(self.splitting)} if self.splitting else record

    @property
    def kept_width(self) -> int:
        return min(self.vectors.shape[1], _MOST_WIDTH)

    def kept_vectors(self, subwords: Sequence[str]) -> np.ndarray:
        """Returns the subwords' first principal components, scaled to a mean length of 1."""
        places = {subword: place for place, subword in enumerate(self.subwords)}
        vectors = self.vectors[[places[subword] for subword in subwords]].astype(float)
        vectors -= vectors.mean(axis=0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -self.kept_width :]
        return (vectors / (np.linalg.norm(vectors, axis=1).mean() or 1)).astype(np.float32)

    def word_vectors(self, words: Sequence[str], width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places of the words that the table can spell, and their vectors.

        A word's vector is its subwords' mean, reduced to at most `width` principal components.
        """
        owners, used = self._parts_of(words)
        known = np.unique(owners)
        means = np.array([self.vectors[used[owners == word]].mean(axis=0) for word in known], float)
        means = means.reshape(len(known), self.vectors.shape[1])
        means -= means.sum(axis=0) / max(len(known), 1)
        return known, means @ np.linalg.eigh(means.T @ means)[1][:, -width:]

    def _parts_of(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        owners, ids = Subwords(self.subwords, **self.splitting)(tf.constant(words, tf.string))
        return owners.numpy(), ids.numpy()


def load_table(name: str, tokenizer: int = LATEST) -> TokenTable:
    """Loads a table. It is cached, so that all models of a run share it.

    An earlier `--tokenizer` takes the tokens as the table's file spells them.
    """
    changed = Path(name).stat().st_mtime_ns if Path(name).exists() else 0
    return _load(name, changed, tokenizer >= LATEST)


@functools.lru_cache(1)
def _load(name: str, changed: int, is_exact: bool) -> TokenTable:
    _log.info("Loading the token table of %s.", name)
    with loading(
        f"--token_table: cannot load {name}",
        "Give hf://OWNER/NAME, a keras-hub preset, a folder that holds such a model, or a GloVe or "
        "word2vec text file.",
    ):
        if Path(name).is_file():
            entries = read_vectors(Path(name), "--token_table")
            return _table(((f" {word}", vector) for word, vector in entries), is_exact)
        backbone = import_extra("keras_hub", "pretrained").models.Backbone.from_preset(name)
        if getattr(backbone, "token_embedding", None) is None:
            raise UserError(f"--token_table: {name} has no token vectors.")
        tokenizer = tokenizer_of(name, backbone)
        tokens = respelled(tokenizer.pieces)
        tokens = list(map(tokenizer.text_of, tokens)) if is_exact else tokens
        entries = zip(tokens, backbone.token_embedding.embeddings.numpy(), strict=False)
        return _table(entries, is_exact, strips_accents=tokenizer.strips_accents)


def respelled(tokens: Sequence[str]) -> list[str]:
    """Rewrites a tokenizer's tokens, so that a space marks the start of a word.

    >>> respelled(["un", "##happy"]), respelled(["\u2581un", "happy"])
    ([' un', 'happy'], [' un', 'happy'])
    """
    marks = {mark: sum(one.startswith(mark) for one in tokens) for mark in ("##", *_WORD_STARTS)}
    if (mark := max(marks, key=marks.__getitem__)) == "##":
        return [one[2:] if one.startswith(mark) else f" {one}" for one in tokens]
    return [one.replace(mark, " ") for one in tokens]


def _table(
    entries: Iterable[tuple[str, np.ndarray]], is_exact: bool, *, strips_accents: bool = False
) -> TokenTable:
    """Spells tokens as words are: in lower case, and composed to NFC unless accents are stripped.

    Of tokens that become equal, the vector is that of the one already spelled so, if there is one.
    """
    table: dict[str, np.ndarray] = {}
    for token, vector in entries:
        is_special = len(token) > 3 and token.strip()[:1] + token[-1] in ("[]", "<>")
        key = token.lower()
        key = unicodedata.normalize("NFC", key) if is_exact and not strips_accents else key
        if token and not is_special and (token == key or key not in table):
            table[key] = vector
    splitting = {"longest": _LONGEST_SUBWORD, "strips_accents": strips_accents}
    return TokenTable(list(table), np.stack(list(table.values())), splitting if is_exact else {})
