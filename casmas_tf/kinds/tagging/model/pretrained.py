"""A tagger's two CRFs on the pretrained encoder: one reads it frozen, and one tunes it."""

import collections
import copy
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.model import Sequences
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred
from casmas_tf.kinds.tagging import space
from casmas_tf.kinds.tagging.model.encoded import EncodedWords, blocks_of, read_depth
from casmas_tf.kinds.tagging.model.network import SHAPE_ROWS
from casmas_tf.kinds.tagging.model.objective import Tags
from casmas_tf.kinds.tagging.model.scorer import TagScorer
from casmas_tf.models.member import Context, History
from casmas_tf.models.objective import Batch
from casmas_tf.models.preprocessor import Examples
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import ChangeRecipe, TunedMember
from casmas_tf.search.racing import fit_by_adam
from casmas_tf.spaces.model_spec import MemberSpec

_DROPOUT = 0.1
_COST_WITH_THE_CRF = 1.25  # The time of a training step, in steps of the layers alone.


class StateChain(TagScorer):
    """A CRF on each word's state and its shape."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        tags = len(self.description["tags"])
        self.add("head_kernel", [context.preprocessor.backbone.architecture["width"], tags], 0.0)
        self.add("head_bias", [tags], 0.0)
        self.add("shape_scores", [SHAPE_ROWS, tags], 0.0)
        self.add("transitions", [tags + 1, tags + 1], 0.0)

    def _start_from_shares(self, task: Task) -> None:
        """Otherwise the first steps would bend every state towards the commonest tag."""
        counts = collections.Counter(tag for one in task.data.splits["train"] for tag in one.tags)
        logs = np.log1p([counts[tag] for tag in self.description["tags"]])
        self.variables["head_bias"].assign(logs - logs.max())

    def head(self, states: tf.Tensor, shapes: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        scores = self.dense("head", dropout(states, _DROPOUT, seed))
        return scores + tf.gather(self.variables["shape_scores"], shapes)


class FrozenChain(StateChain):
    """It is also the baseline `frozen`. The choice "examples" limits the rows that it learns."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.frozen_depth, self.reads_states = read_depth(context.preprocessor.backbone), True

    def scores(self, words: EncodedWords, seed: tf.Tensor | None) -> Deferred:  # type: ignore[override]
        scores = self.head(words.frozen, words.shape_keys % SHAPE_ROWS, seed)
        return lambda: scores

    def fit(self, task: Task) -> History:
        most = int(space.MOST_KEPT_WORDS / self.description["mean_tokens"]) + 1
        most = min(most, int(self.choices.get("examples", most)))
        rows = [*itertools.islice(itertools.chain(*blocks_of(task.size("train"))), most)]
        task.examples["train"].encode(rows)
        self._start_from_shares(task)
        return fit_by_adam(_trained_on(task, rows))

    @property
    def rate_scales(self) -> Mapping[str, float]:
        return {"head_kernel": 0.5, "shape_scores": 2.0, "transitions": 2.0}

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        tags = len(task.description["tags"])
        return task.description["mean_tokens"] * (60e-6 + 1e-6 * tags + 4 * (0.2e-9 * tags**2))


class TunedChain(StateChain, TunedMember):
    """The trained layers also read a vector for each word's shape, and so see it in context."""

    # Every word has a label, so there is more to learn. But the loss is a mean over words of which
    # most are easy, and the usual penalty would outweigh it.
    change_recipe = ChangeRecipe(rate=4e-3, sparsity=1e-4, many_tokens=100_000)

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.add("shape_vectors", [SHAPE_ROWS, self.backbone.architecture["width"]], 0.0)

    def sequences(self, words: EncodedWords) -> Sequences:
        return words.windows.sequences

    def loss(self, batch: Batch, objective: Tags, seed: tf.Tensor | None) -> tf.Tensor:
        loss_with = functools.partial(super().loss, batch, objective)
        return self.adversarial_loss(loss_with, batch.inputs, seed)

    def first_lesson(self, task: Task) -> Task:
        if not self.variables["head_kernel"].numpy().any():  # Else an earlier task has taught it.
            self._start_from_shares(task)
        return task

    def scores(self, words: EncodedWords, seed: tf.Tensor | None) -> Deferred:  # type: ignore[override]
        windows, shapes = words.windows, words.shape_keys % SHAPE_ROWS
        added = windows.by_token(tf.gather(self.variables["shape_vectors"], shapes))
        states = windows.by_word(self.layers(windows.sequences, added))
        scores = self.head(states, shapes, seed)
        return lambda: scores

    @property
    def rate_scales(self) -> Mapping[str, float]:
        return {**super().rate_scales, "shape_scores": 50.0, "transitions": 100.0}

    @classmethod
    def tokens_an_example(cls, task: Task) -> float:
        return task.examples["train"].mean_pieces

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return _COST_WITH_THE_CRF * super().seconds_an_example(task, spec)


def _trained_on(task: Task, rows: Sequence[int]) -> Task:
    """Returns the same model with only these of the training sentences."""
    sample, places = copy.copy(task), tf.constant(rows, tf.int64)
    inputs, targets = task.examples["train"].inputs, task.targets["train"]
    examples = Examples(len(rows), lambda indices: inputs(tf.gather(places, indices)))
    sample.examples = {**task.examples, "train": examples}
    sample.targets = {**task.targets, "train": lambda indices: targets(tf.gather(places, indices))}
    return sample
