"""What a model's outputs mean: their loss, how they are decoded, and how they are scored."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import tensorflow as tf

from casmas_tf.data.dataset import Description
from casmas_tf.export.saved_models import Servable, float_count
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.models.validation import Validation
from casmas_tf.spaces.model_spec import MemberSpec

AnyEnsemble: TypeAlias = Any
AnyTask: TypeAlias = Any
"""`Ensemble` and `Task` are built from an objective, so only a subclass can name them."""


class Batch(NamedTuple):
    """What the members read of some examples, and what the objective compares their outputs to."""

    inputs: Any
    targets: Any


class Objective(abc.ABC):
    """The part of a model that is the same whichever members feed it.

    `loss` and `reward` run inside the graph. A method that scores a task in a graph of its own gets
    that graph from `Ensemble.traced`, so that it follows the cell that a search is trying.

    Attributes:
        metric: The metric by which models are chosen and compared.
    """

    metric: Metric

    def __init__(self, description: Description) -> None:
        self.description = description

    @property
    def checkpoint_metric(self) -> Metric:
        """The metric by which a training picks its best epoch."""
        return self.metric

    def describe(self, specs: Sequence[MemberSpec]) -> Description:
        """Returns the description that a model with these members stores."""
        return self.description

    # Training

    def targets(self, data: Any) -> Mapping[str, Callable[[tf.Tensor], Any]]:
        """Returns for each split the function from examples' positions to `Batch.targets`.

        It may be empty if the inputs say all, as the tokens of a language model do.
        """
        return {}

    def combine(self, members: Sequence[Any], inputs: Any) -> Any:
        """Returns an ensemble's outputs. By default they are the weighted sum of its members'."""
        return tf.add_n([member.weight * member(inputs) for member in members])

    def loss(self, outputs: Any, batch: Batch) -> tf.Tensor:
        """Returns the batch's mean loss. Only members that override `Member.loss` do without it."""
        raise NotImplementedError

    def reward(self, outputs: Any, batch: Batch) -> tf.Tensor:
        """Returns a cheap estimate of the metric on a batch, divided by the metric's scale."""
        raise NotImplementedError

    # Scoring

    @abc.abstractmethod
    def evaluate(self, task: AnyTask, split: str) -> Evaluation:
        """Returns the full scores of a split, with the result of each example."""

    def evaluate_candidate(self, task: AnyTask) -> Evaluation:
        """Returns the validation scores that the model would have once it is `calibrated`."""
        return self.evaluate(task, "validation")

    def validation_score(self, task: AnyTask) -> float:
        """Returns only the main metric of `evaluate_candidate`. A subclass may be faster."""
        return self.evaluate_candidate(task).scores[self.metric.name]

    def calibrated(self, task: AnyTask) -> Self:
        """Returns the objective with confidence and decisions fitted to the validation split."""
        return self

    def samples(self, task: AnyTask) -> list[dict[str, Any]]:
        """Returns a few test examples with the model's answers, for the report."""
        return []

    def validation(self, task: AnyTask) -> Validation:
        """Returns what a model search judges members by. It is made once for a dataset."""
        return Validation(task)

    # Exporting

    @abc.abstractmethod
    def servable(self, model: AnyEnsemble) -> Servable:
        """Returns the model for export, from raw input to answer."""

    def weight_count(self, model: AnyEnsemble) -> int:
        """Returns the number of weights that `--max_weights` limits."""
        servable = model.servable()
        return servable.weight_count + float_count(servable.resources.get("frozen_encoder", ()))

    def typical_request(self, task: AnyTask) -> Callable[[], object]:
        """Returns a call that answers one typical example, for `--max_latency_ms` to time."""
        return functools.partial(task.outputs_at("validation"), tf.zeros([1], tf.int64))
