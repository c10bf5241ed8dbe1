"""Turns texts into a frozen encoder's states. Training reads a cache, and exports compute them."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.bars import Bar
from casmas_tf.errors import UserError
from casmas_tf.files import cache_root
from casmas_tf.preprocessing.pretrained.cache import StateCache
from casmas_tf.preprocessing.pretrained.encoder import FrozenEncoder
from casmas_tf.preprocessing.readers import Prepared, Reader, Tokens

_TEXTS_A_SPLIT = 10_000
_TOKENS_A_CALL = 2048

_log = logging.getLogger(__name__)


class PieceReader(Reader):
    """Returns the token ids of a pretrained encoder's tokenizer."""

    def __init__(self, encoder: FrozenEncoder, max_tokens: int, *, marked: bool) -> None:
        if encoder.most_tokens and max_tokens > encoder.most_tokens:
            raise UserError(
                f"--max_tokens must be at most {encoder.most_tokens} for {encoder.name}, but is "
                f"{max_tokens}."
            )
        super().__init__(max_tokens, marked=marked)
        self.encoder, self.resources = encoder, {"frozen_encoder": encoder.tracked}

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.encoder.split(texts)

    def encode(self, tokens: Tokens) -> Tokens:
        return tokens

    def spelling(self, token: Any) -> str:
        return self.encoder.pieces[token] if isinstance(token, int) else super().spelling(token)


class FrozenReader(PieceReader):
    def encode(self, tokens: Tokens) -> Tokens:
        return tokens._replace(values=self.encoder.states(tokens.values))

    def prepare(self, texts: Sequence[str]) -> Prepared:
        """Encodes and caches texts. Texts with the same tokens share one entry in the cache."""
        places: dict[str, int] = {}
        owners = [places.setdefault(text, len(places)) for text in texts]
        distinct = list(places)
        parts = [
            self.cut(tf.constant(distinct[start : start + _TEXTS_A_SPLIT]))
            for start in range(0, len(distinct), _TEXTS_A_SPLIT)
        ]
        tokens = tf.concat([part.values for part in parts], axis=0)
        spans = tf.concat([part.spans for part in parts], axis=0)
        keys = [hashlib.sha256(repr(row).encode()).digest()[:16] for row in tokens.to_list()]
        name = re.sub(r"[^\w.-]", "_", PurePosixPath(self.encoder.name).name)[:60]
        cache = StateCache(cache_root() / "states", f"{name}-{self.encoder.digest[:16]}")
        found = self._filled(cache, tokens, {key: place for place, key in enumerate(keys)})
        with tf.device("CPU:0"):
            numbers = tf.constant(np.array([found[key] for key in keys])[owners])
            lengths, spans = (tf.gather(one, owners) for one in (tokens.row_lengths(), spans))
        shape = [self.encoder.layers, self.encoder.width]

        def read(wanted: np.ndarray) -> np.ndarray:
            return np.frombuffer(b"".join(cache.read(wanted.tolist())), "<f2").reshape(-1, *shape)

        def prepared(indices: tf.Tensor) -> Tokens:
            states = tf.numpy_function(read, [tf.gather(numbers, indices)], tf.float16)
            values = tf.RaggedTensor.from_row_lengths(
                tf.ensure_shape(states, [None, *shape]), tf.gather(lengths, indices)
            )
            return Tokens(values, tf.gather(spans, indices))

        return prepared

    def _filled(
        self, cache: StateCache, tokens: tf.RaggedTensor, places: Mapping[bytes, int]
    ) -> dict[bytes, int]:
        """Encodes the sentences that the cache lacks. Returns the numbers of all."""
        found = cache.numbers(places)
        if len(found) == len(places):
            _log.info("All %s sentences are in the cache.", f"{len(found):,}")
            return found
        with cache.sole_writer():
            found, lengths = cache.numbers(places), tokens.row_lengths().numpy().tolist()
            missing = {key: lengths[place] for key, place in places.items() if key not in found}
            size = 2 * sum(missing.values()) * self.encoder.layers * self.encoder.width
            cache.require_room(size)
            _log.info(
                "Encoding %s sentences adds %s MB to %s.",
                *(f"{len(missing):,}", f"{size / 1e6:,.1f}", cache.path),
            )
            bar = Bar(None, "encode", len(missing), unit=" texts", delay=2)
            with bar:
                for keys in _batches(missing):
                    states = self.encoder.states(tf.gather(tokens, [places[key] for key in keys]))
                    rows = np.split(states.flat_values.numpy(), states.row_splits.numpy()[1:-1])
                    cache.write(
                        zip(keys, [one.astype("<f2").tobytes() for one in rows], strict=True)
                    )
                    bar.update(len(keys))
        return cache.numbers(places)


def _batches(lengths: Mapping[bytes, int]) -> Iterator[list[bytes]]:
    """Batches texts from longest to shortest.

    That saves padding, and keeps the estimate of the remaining time on the safe side.
    """
    keys, start = sorted(lengths, key=lambda key: -lengths[key]), 0
    while start < len(keys):
        count = max(1, _TOKENS_A_CALL // (lengths[keys[start]] + 2))
        yield keys[start : start + count]
        start += count
