"""What the members of a captioning ensemble give, and the network among them."""

import abc
import copy
import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.decoders import SharedDecoder
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.space import input_width
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.kinds.captions.model.decoding import sample
from casmas_tf.kinds.captions.model.grams import Grams, Vectors
from casmas_tf.kinds.captions.model.network import MARKS, CaptionModel, Options
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import MemberSpec

_SAMPLES, _TEMPERATURE = 32, 0.7


class Opinion(NamedTuple):
    """A member's answer for some clips.

    Attributes:
        captions: Its candidates, [clips, candidates, max_words].
        vectors: Their n-gram vectors.
        expected: The n-gram vector that it expects of each clip's references, [clips, grams].
    """

    captions: tf.Tensor
    vectors: Vectors
    expected: tf.Tensor


class Part(abc.ABC):
    """A member of an ensemble."""

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor, lengths: tf.Tensor, grams: Grams) -> Opinion: ...

    @property
    @abc.abstractmethod
    def variables(self) -> dict[str, tf.Variable]: ...

    def extract(self) -> "Part":
        """Returns an equal part for the export."""
        return self


class Network(Part):
    """Samples captions, and expects the references to be like their mean.

    Its random numbers are fixed, so a clip always gets the same caption.
    """

    def __init__(self, description: CaptionDescription, member: MemberSpec, seed: int) -> None:
        cell, choices = CellSpec.parse(member["cell"]), member["choices"]
        width, sizes = input_width(choices), {"units": int(choices["units"]), "nodes": cell.nodes}
        word_size = description["word_size"] or width
        named = {
            one.name: choices[one.name]
            for one in dataclasses.fields(Options)
            if one.name in choices
        }
        self.architecture: tf.Tensor | None = to_architecture(cell)
        self.model = CaptionModel(
            SharedEncoder(input_size=width, **sizes, seed=derive_seed(seed, "encoder")),
            SharedDecoder(input_size=word_size + width, **sizes, seed=derive_seed(seed, "decoder")),
            words=[*MARKS, *description["words"]],
            mean=description["feature_mean"],
            scale=description["feature_scale"],
            max_frames=description["max_frames"],
            dropout=float(choices["dropout"]),
            seed=seed,
            options=Options(**named, skip=True),  # type: ignore[arg-type]
        )
        # At each step the samples cover the range evenly, which varies less than independent draws.
        evenly = np.tile(np.arange(_SAMPLES)[:, None], description["max_words"])
        self._ranks = tf.Variable(
            np.random.default_rng(seed).permuted(evenly, axis=0), dtype=tf.int32, trainable=False
        )

    def __call__(self, features: tf.Tensor, lengths: tf.Tensor, grams: Grams) -> Opinion:
        frames = self.model.encode(features, lengths, self.architecture)
        draws = tf.tile((tf.cast(self._ranks, tf.float32) + 0.5) / _SAMPLES, [tf.size(lengths), 1])
        draws = tf.ensure_shape(draws, [None, self._ranks.shape[1]])
        captions = sample(self.model, frames, self.architecture, draws, _TEMPERATURE)
        captions = tf.reshape(captions, [-1, *self._ranks.shape])
        vectors = grams.vectors(captions)
        return Opinion(captions, vectors, grams.summed(vectors, 1 / _SAMPLES))

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The encoder comes first, which `zoo.load_cell` relies on."""
        return {
            **{f"encoder/{name}": one for name, one in self.model.encoder.variables.items()},
            **{f"decoder/{name}": one for name, one in self.model.decoder.variables.items()},
            **self.model.own_variables,
            "ranks": self._ranks,
        }

    def extract(self) -> "Network":
        network = copy.copy(self)
        network.model, network.architecture = self.model.extract(self.architecture), None
        return network

    def start_at_table(self, name: str) -> None:
        """Sets the word vectors to those of a pretrained table, as far as that has the words."""
        from casmas_tf.features.pretrained.token_table import load_table

        vectors = self.model.word_vectors.numpy()
        known, found = load_table(name).word_vectors(
            self.model.words[len(MARKS) :], vectors.shape[1]
        )
        scale = vectors.std() / (found.std() or 1)
        vectors[len(MARKS) + known, : found.shape[1]] = scale * found
        self.model.word_vectors.assign(vectors)
