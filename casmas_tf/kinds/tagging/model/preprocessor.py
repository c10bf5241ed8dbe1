"""Turns sentences into the `Words` that a tagger's members read."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from casmas_tf.backbone.frozen_encoders import encoder_of
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.tagging.data.sentences import with_tabs
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model.encoded import EncodedWords, KeptStates
from casmas_tf.models.preprocessor import Examples, Preprocessor
from casmas_tf.preprocessing.pretrained.by_word import ByWord
from casmas_tf.preprocessing.word_forms import Words
from casmas_tf.preprocessing.words import numbered

_MEASURED = 500
_ValuesAt = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class SentenceExamples(Examples):
    """One split's sentences.

    Attributes:
        encode: Must be called with the sentences whose `EncodedWords.frozen` will be read.
        mean_pieces: How many tokens the pretrained encoder reads for a sentence.
    """

    encode: Callable[[Iterable[int]], None] = lambda rows: None
    mean_pieces: float = 0.0


class SentencePreprocessor(Preprocessor):
    """Leaves the tokens as strings, because each member looks them up in its own way.

    Attributes:
        vocabulary: Maps a plain word to its place in the description's words, counting from 1.
        frozen: The encoder of `--embeddings`, if the networks read all its layers and share none.
    """

    def __init__(self, description: TaggingDescription) -> None:
        super().__init__(description)
        record = description.get("encoder")
        self.vocabulary = numbered(description["words"], first=1)
        self.frozen = ByWord(encoder_of(record)) if record else None

    def __call__(self, sentences: tf.RaggedTensor, *, with_states: bool) -> Words:
        """Reads a request. `with_states` says whether any member reads those of `frozen`."""
        if self.backbone:
            return EncodedWords(self.backbone, sentences.values, sentences.row_lengths())
        states = self.frozen.states(sentences).flat_values if self.frozen and with_states else None
        return Words(sentences.values, sentences.row_lengths(), states)

    def prepare(self, data: TaggingData) -> dict[str, SentenceExamples]:
        return {
            split: self._examples([one.tokens for one in sentences], is_reread=split != "test")
            for split, sentences in data.splits.items()
        }

    def _examples(self, rows: Sequence[tuple[str, ...]], *, is_reread: bool) -> SentenceExamples:
        tokens_at = by_sentence(rows, tf.string)
        if self.backbone:
            return self._encoded(rows, tokens_at, is_reread=is_reread)
        states_at = self.frozen.cached_states(list(map(with_tabs, rows))) if self.frozen else None

        def words(indices: tf.Tensor) -> Words:
            return Words(*tokens_at(indices), states_at(indices) if states_at else None)

        return SentenceExamples(len(rows), words)

    def _encoded(
        self, rows: Sequence[tuple[str, ...]], tokens_at: _ValuesAt, *, is_reread: bool
    ) -> SentenceExamples:
        def words(indices: tf.Tensor, kept: KeptStates | None = None) -> EncodedWords:
            states = functools.partial(kept.at, indices) if kept else None
            return EncodedWords(self.backbone, *tokens_at(indices), states)

        if not is_reread:
            return SentenceExamples(len(rows), words)
        kept, sample = KeptStates(self.backbone, rows), sample_evenly(len(rows), _MEASURED)
        pieces = int(tf.size(words(tf.constant(sample)).windows.sequences.ids)) / len(sample)
        inputs = functools.partial(words, kept=kept)
        return SentenceExamples(len(rows), inputs, encode=kept.encode, mean_pieces=pieces)


def by_sentence(rows: Sequence[Sequence[object]], dtype: tf.DType) -> _ValuesAt:
    """Returns the function from some sentences' positions to their values in a row, and lengths."""
    with tf.device("CPU:0"):
        values = tf.constant([value for row in rows for value in row], dtype)
        all_lengths = tf.constant(list(map(len, rows)), tf.int32)
        all_ends = tf.cumsum(all_lengths)

    def gathered(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths, ends = tf.gather(all_lengths, indices), tf.gather(all_ends, indices)
        return tf.gather(values, tf.ragged.range(ends - lengths, ends).values), lengths

    return gathered
