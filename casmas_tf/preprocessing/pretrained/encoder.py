"""What every frozen encoder offers."""

import abc
import copy
import functools
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import tensorflow as tf

from casmas_tf.preprocessing.composing import composed

_PROBE = "A café isn't open."
_STRINGS = tf.TensorSpec([None], tf.string)

LATEST = 3
"""The `--tokenizer` from which pretrained models split texts as they were trained to."""


class FrozenEncoder(abc.ABC):
    """A pretrained model that turns texts into token vectors, and is never trained.

    Args:
        digest: Changes when the weights behind the name do.
        tracked: What an export must hold.

    Attributes:
        requires: The packages whose ops an export then needs.
        most_tokens: In one text, if there is a limit.
        pieces: What each id stands for, where tokens are ids.
        is_exact: Whether it splits texts by the rules of `LATEST`. See `as_of`.
    """

    requires: Sequence[str] = ()
    most_tokens: int | None = None
    pieces: Sequence[str] = ()
    is_exact = False

    def __init__(self, name: str, digest: str, tracked: Sequence[Any]) -> None:
        self.name, self.digest, self.tracked = name, digest, list(tracked)
        self.split = tf.function(self._split, input_signature=[_STRINGS], autograph=False)
        probe = self.split([_PROBE])
        tokens = tf.RaggedTensorSpec([None, None], probe.dtype)
        self.states = tf.function(self._states, input_signature=[tokens], autograph=False)
        _, self.layers, self.width = self.states(probe).flat_values.shape

    @property
    def record(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in ("name", "digest", "layers", "width")}
        return record | {"tokenizer": LATEST} if self.is_exact else record

    def as_of(self, tokenizer: int) -> Self:
        """Returns an encoder with the same weights, which splits texts as that `--tokenizer`."""
        return self if self.is_exact == (tokenizer >= LATEST) else self._other

    @functools.cached_property
    def _other(self) -> Self:
        other = copy.copy(self)
        other.is_exact = not self.is_exact
        other.split = tf.function(
            lambda texts: other._split(composed(texts) if other.is_exact else texts),
            input_signature=[_STRINGS],
            autograph=False,
        )
        return other

    @abc.abstractmethod
    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Each text's tokens, as strings or ids, without those that mark its ends."""

    @abc.abstractmethod
    def layer_states(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        """Returns the states of all texts' tokens, concatenated, as [tokens, layers, width]."""

    def _states(self, tokens: tf.RaggedTensor) -> tf.RaggedTensor:
        """Each vector is scaled to a mean square of 1, and rounded to half precision.

        Layers differ in size by orders of magnitude, and T5's would overflow.
        """
        states = self.layer_states(tokens)
        scaled = states * tf.math.rsqrt(tf.reduce_mean(states**2, -1, keepdims=True) + 1e-12)
        return tokens.with_flat_values(tf.cast(scaled, tf.float16))


def real_tokens(padded: tf.Tensor, tokens: tf.RaggedTensor) -> tf.Tensor:
    """Drops the padding from [texts, steps, ...], and concatenates the texts' tokens."""
    places = tf.ragged.range(tokens.row_lengths()).flat_values
    return tf.gather_nd(padded, tf.stack([tokens.value_rowids(), places], axis=1))


def digest_of_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, paths)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
