"""How a model search ranks and weighs captioners on the validation clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize

from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.captions.model.grams import mean_rows
from casmas_tf.kinds.captions.model.network import CaptionNetwork
from casmas_tf.kinds.captions.model.preprocessor import read_once
from casmas_tf.kinds.captions.model.references import ReferencesByCaption
from casmas_tf.models.blending import Blend, Candidates
from casmas_tf.models.task import Task
from casmas_tf.models.validation import Validation
from casmas_tf.writing.decoding import Decoded

_CLIPS_A_CALL, _CAPTIONS_A_CALL = 16, 128
_POSITIONS = tf.TensorSpec([None], tf.int32)
_LEAST_WEIGHT = 0.005
"""A member with a weight of 0 is not exported, but its candidate captions are still useful."""


class Outputs(NamedTuple):
    """What the validation outputs have in the row of each clip.

    Attributes:
        losses: The cross-entropy for each word of the references, [clips, 1].
        expected, captions: As in `Opinion`, with each clip's captions end to end.
    """

    losses: np.ndarray
    expected: np.ndarray
    captions: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, grams: int) -> "Outputs":
        return cls(*np.split(rows, [1, 1 + grams], axis=1))

    def rows(self) -> np.ndarray:
        return np.concatenate(self, axis=1, dtype=np.float32)


class CaptionValidation(Validation):
    """Networks are ranked by the likelihood of all references, which is far quieter than CIDEr.

    Attributes:
        true: The mean n-gram vector of each clip's references, [clips, grams].
        examples: How many references the sample's clips have together.
    """

    most_examples = 128

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._grams, clips = task.preprocessor.grams, task.data.splits["validation"]
        references = ReferencesByCaption(clips, task.preprocessor.vocabulary, self._grams.max_words)
        captions = np.flatnonzero(np.isin(references.owners, self.rows))
        self._references, self._captions, self.examples = references, captions, len(captions)
        self._owners = np.searchsorted(self.rows, references.owners[captions])
        self._word_count = int(references.lengths[captions].sum())
        vectors = self._grams.matrix(references.words[captions])
        self.true = (mean_rows(self._owners, len(self.rows)) @ vectors).toarray()

    def outputs(self, task: Task) -> np.ndarray:
        """Returns those of the task's first member, as the rows of `Outputs`."""
        member, read = task.members[0], task.examples["validation"].inputs

        def opinion(positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            captions, _, expected = member(read(positions))
            return expected, tf.reshape(captions, [tf.size(positions), -1])

        by_clip = np.bincount(self._owners, self._losses(task)) * len(self.rows) / self._word_count
        batches = np.array_split(self.rows, -(-len(self.rows) // _CLIPS_A_CALL))
        opinions = map(task.traced("opinions", opinion, _POSITIONS), batches)
        return Outputs(by_clip[:, None], *map(np.concatenate, zip(*opinions, strict=True))).rows()

    def _losses(self, task: Task) -> np.ndarray:
        """A member that gives no probabilities has the loss of the training words' frequencies."""
        member, read = task.members[0], task.examples["validation"].inputs
        costs = -task.targets["train"].log_frequencies

        def losses(positions: tf.Tensor) -> tf.Tensor:
            _, clips, words, lengths = self._references(positions)
            if isinstance(member, CaptionNetwork):
                return member.writer.losses(member.encode(read_once(read, clips))(), words, lengths)
            real = tf.sequence_mask(lengths, words.shape[1], tf.float32)
            return tf.reduce_sum(real * tf.gather(costs, words), axis=1)

        # All batches of captions have one size, so that the decoder is compiled only once.
        shape = [-(-self.examples // _CAPTIONS_A_CALL), _CAPTIONS_A_CALL]
        batches = map(task.traced("losses", losses, _POSITIONS), np.resize(self._captions, shape))
        return np.concatenate(list(batches))[: self.examples]

    def loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros_like(outputs)
        gradient[:, 0] = 1 / len(outputs)
        return float(outputs[:, 0].mean()), gradient

    def score(self, outputs: np.ndarray) -> float:
        """Returns the CIDEr of the captions that consensus decoding takes from these outputs."""
        _, expected, captions = Outputs.of_rows(outputs, self._grams.size)
        captions = captions.astype(np.int32).reshape([len(self.rows), -1, self._grams.max_words])
        words = self._grams.best(tf.constant(captions), expected.astype(np.float32))[0]
        cider = self._task.targets["validation"].cider
        return 100 * float(tf.reduce_mean(cider(self.rows, *Decoded.of(words))))

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        return _CaptionCandidates(self, outputs)

    def go_together(self, cell: str, other: str) -> bool:
        """Likelihood ranks each network alone, so it would favour variants of the best one."""
        return CellSpec.parse(cell).unnumbered() != CellSpec.parse(other).unnumbered()


class _CaptionCandidates(Candidates):
    """A blend has the loss of its best member.

    Its weights are those whose expected n-gram vectors come closest to the true ones, by least
    squares.
    """

    def __init__(self, validation: CaptionValidation, outputs: Sequence[np.ndarray]) -> None:
        super().__init__(validation.loss, outputs)
        self._true, self.examples = validation.true, validation.examples

    def blend(self, chosen: Sequence[int]) -> Blend:
        members = [Outputs.of_rows(self.outputs[place], self._true.shape[1]) for place in chosen]
        expected = np.stack([member.expected.ravel() for member in members], axis=1, dtype=float)
        weights = np.maximum(optimize.nnls(expected, self._true.ravel())[0], _LEAST_WEIGHT)
        rows = Outputs(
            min((member.losses for member in members), key=np.mean),
            (expected @ weights).reshape(self._true.shape),
            np.concatenate([member.captions for member in members], axis=1),
        ).rows()
        return Blend(weights, rows, self._loss(rows)[0])
