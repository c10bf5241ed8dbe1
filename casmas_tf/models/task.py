"""A model together with the dataset that trains and scores it. The loops know nothing else."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.dataset import Dataset, Description
from casmas_tf.export.timing import latency_of
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.objective import Batch
from casmas_tf.models.parts import ModelParts
from casmas_tf.models.validation import Validation
from casmas_tf.spaces.model_spec import MemberSpec

_ROWS_A_CALL = 64


class Task(Ensemble):
    """The dataset is prepared once, and `with_members` shares it among the trials of a search.

    Attributes:
        examples, targets: What the preprocessor and the objective have made of each split.
        earlier: What `ModelParts.building_on` has left for the members that read an earlier task.
        known_outputs: The `validation_outputs`, if the members are trained and those are at hand.
    """

    def __init__(
        self,
        parts: ModelParts,
        description: Description,
        specs: Sequence[MemberSpec],
        shared: SharedWeights | None,
        seed: int,
        data: Dataset,
    ) -> None:
        super().__init__(parts, description, specs, shared, seed, data)
        self.data: Any = data
        self.earlier: Any = None
        self.examples: Any = self.members[0].regrouped(self.preprocessor.prepare(data))
        with tf.device("CPU:0"):  # A dataset stays in main memory, and only batches go to a GPU.
            self.targets: Any = self.objective.targets(data)
        self._validation = functools.cache(functools.partial(self.objective.validation, self))
        self._start()

    def with_members(self, specs: Sequence[MemberSpec], seed: int = 0) -> Self:
        task = super().with_members(specs, seed)
        task._start()
        return task

    def _start(self) -> None:
        self.known_outputs: np.ndarray | None = None
        for member in self.members:
            member.start(self)

    # Training. A task that is trained has only one member.

    def size(self, split: str) -> int:
        """Returns the number of examples in "train", "validation" or "test"."""
        return self.examples[split].size

    def batch(self, split: str, indices: tf.Tensor) -> Batch:
        """Returns the examples at these positions of the split."""
        targets = self.targets[split](indices) if split in self.targets else None
        return Batch(self.examples[split].inputs(indices), targets)

    @property
    def adjacent_examples(self) -> int:
        return self.examples["train"].adjacent

    def loss(self, batch: Batch, seed: tf.Tensor) -> tf.Tensor:
        (member,) = self.members
        return member.loss(batch, self.objective, seed) + member.penalty()

    def reward_fn(self, batch: Batch) -> Callable[[], tf.Tensor]:
        return self.members[0].reward_fn(batch, self.objective)

    def running(self, architecture: tf.Tensor | None) -> contextlib.AbstractContextManager[None]:
        """Inside this context the member runs this cell or slice. None changes nothing."""
        if architecture is None:
            return contextlib.nullcontext()
        return self.members[0].running(architecture)

    # Scoring

    def outputs_at(self, split: str) -> Callable[[Any], Any]:
        """Returns the graph from positions in a split to the outputs of those examples."""
        combine, used, inputs = self.objective.combine, self.used, self.examples[split].inputs
        return self.traced(
            f"outputs of {split}",
            lambda indices: combine(used, inputs(indices)),
            tf.TensorSpec([None], tf.int64),
        )

    def outputs(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Returns the outputs of some examples, if they are one tensor with a row for each."""
        batches = np.array_split(np.asarray(rows, np.int64), -(-len(rows) // _ROWS_A_CALL))
        return np.concatenate([self.outputs_at(split)(batch).numpy() for batch in batches])

    def evaluate(self, split: str) -> Evaluation:
        return self.objective.evaluate(self, split)

    def validation_score(self) -> float:
        return self.objective.validation_score(self)

    def calibrate(self) -> None:
        self.objective = self.objective.calibrated(self)

    # What a model search asks

    @property
    def validation(self) -> Validation:
        return self._validation()

    def validation_outputs(self) -> np.ndarray:
        return self.validation.outputs(self) if self.known_outputs is None else self.known_outputs

    def seconds_an_example(self, spec: MemberSpec) -> float:
        return self.member_class(spec).seconds_an_example(self, spec)

    def within(self, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        return self.member_class(spec).within(self, spec, max_weights)

    def latency_ms(self) -> float:
        """Measures how long one typical example takes, from its raw input to its outputs."""
        return latency_of(self.objective.typical_request(self))
