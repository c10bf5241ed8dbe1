"""One model of an ensemble: something that can be fitted, can score rows and can be exported."""

import abc
import contextlib
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.axes import Axes
from casmas_tf.cells.encoders import Deferred, Encoder, SharedEncoder
from casmas_tf.cells.products import multiply
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.spec import CellSpec
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.export.saved_models import Servable
from casmas_tf.models.objective import AnyTask, Batch, Objective
from casmas_tf.models.preprocessor import Examples
from casmas_tf.spaces.model_spec import Choices, MemberSpec, with_choices

History = list[dict[str, float]]
"""The logs of each epoch, or of each fit that beat the one before it."""


class Context(NamedTuple):
    """What a member is built into.

    Attributes:
        shared: The weights that a lone network has in common with other tasks' networks, as in the
            paper. The members of an ensemble get None, and own all their weights.
    """

    preprocessor: Any
    objective: Any
    shared: SharedWeights | None


class Member(abc.ABC):
    """Maps what the preprocessor gives to what the objective takes.

    The training loop trains a `Network` or a `TunedMember`. Any other member implements `fit`.

    Attributes:
        feeds: The objectives whose outputs it can give.
        variables: Its weights outside any encoder, under the names by which they are stored.
        frozen_depth: How many of the pretrained encoder's frozen layers it reads. With 0 it reads
            only the word table, and with None nothing. The ensemble holds those weights.
        anneals: Whether its learning rate falls to 0, in a training whose length is fixed. It is
            then judged only at the end.
        crossed: With few rows, its outputs for each row of `Validation.crossed` from a fit without
            that row.
    """

    feeds: ClassVar[tuple[type[Objective], ...]] = (Objective,)
    anneals = False
    frozen_depth: int | None = None
    crossed: tf.Variable | None = None

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        self.spec, self.seed = spec, seed
        self.description: Any = context.preprocessor.description
        self.variables: dict[str, tf.Variable] = {}

    @property
    def choices(self) -> Choices:
        return self.spec["choices"]

    @property
    def weight(self) -> float:
        """How much the member's outputs count in its ensemble."""
        return self.spec["weight"]

    @abc.abstractmethod
    def __call__(self, inputs: Any, seed: tf.Tensor | None = None) -> Any:
        """Returns the outputs. All dropout follows from the stateless `seed`, if there is one."""

    # Layers

    def add(self, name: str, shape: list[int], limit: float | None = None) -> None:
        """Adds a variable within ±`limit`. The default keeps the variance of a kernel's input."""
        limit = math.sqrt(3 / shape[0]) if limit is None else limit
        self.variables[name] = uniform_variable(name, shape, limit, self.seed)

    def add_dense(self, name: str, inputs: int, outputs: int) -> None:
        self.add(f"{name}_kernel", [inputs, outputs])
        self.add(f"{name}_bias", [outputs], 0.0)

    def dense(self, name: str, *inputs: tf.Tensor) -> tf.Tensor:
        products = multiply(tf.concat(inputs, axis=1), self.variables[f"{name}_kernel"])
        return tf.nn.bias_add(products, self.variables[f"{name}_bias"])

    # Training

    def regrouped(self, examples: Mapping[str, Examples]) -> Mapping[str, Examples]:
        """Returns the examples of a task that is built around this member.

        They are the preprocessor's, unless the member joins those into larger ones, as a language
        model joins tokens into windows.
        """
        return examples

    def start(self, task: AnyTask) -> None:
        """Sets the initial weights that depend on the task's data, or on an earlier task."""
        return

    def fit(self, task: AnyTask) -> History:
        """Fits the only member of a task that has not been called yet.

        The member may replace its variables, and then records their sizes with `choose`. Each entry
        of the result has a "validation_loss", as `Validation.candidates` gives it.
        """
        raise NotImplementedError

    def pretraining(self, task: AnyTask) -> AnyTask | None:
        """Returns the task for the first steps of one that `anneals`, its share "pretraining"."""
        return None

    def first_lesson(self, task: AnyTask) -> AnyTask:
        """Returns the task for a member that `anneals`, perhaps with its examples rearranged."""
        return task

    def last_lesson(self, task: AnyTask, outputs: np.ndarray) -> AnyTask | None:
        """Gets the validation `outputs` after annealing. Returns a task for a last pass, if any."""
        return None

    def choose(self, **choices: Any) -> None:
        self.spec = with_choices(self.spec, **choices)

    def loss(self, batch: Batch, objective: Any, seed: tf.Tensor) -> tf.Tensor:
        """Returns the batch's mean training loss."""
        return objective.loss(self(batch.inputs, seed), batch)

    def penalty(self) -> tf.Tensor | float:
        """Returns what training adds to the loss."""
        return 0.0

    @property
    def rate_scales(self) -> Mapping[str, float]:
        """For some variables, the factor by which their learning rate differs from the others'."""
        return {}

    @property
    def plain_rates(self) -> Mapping[str, float]:
        """The variables that learn by plain gradient descent instead of Adam, and how fast."""
        return {}

    # Storing and exporting

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        """All variables that belong to this member alone."""
        return self.variables

    @property
    def carried_variables(self) -> Mapping[str, tf.Variable]:
        """Those that a training step changes without a gradient. A checkpoint must hold them."""
        return {}

    @property
    def common_variables(self) -> Mapping[str, tf.Variable]:
        """Further variables that a model stores only once, however many members have them."""
        return {}

    @property
    def fitted_variables(self) -> Mapping[str, tf.Variable]:
        """The variables that fitting sets, which a trial hands on to the ensemble."""
        return self.stored_variables

    def extract(self) -> Self:
        """Returns an equal member in standard ops, for an export."""
        return self

    @property
    def weights(self) -> list[tf.Variable]:
        """The variables of an extracted member. Their order is part of an export's format."""
        return list(self.variables.values())

    # Costs

    @classmethod
    def seconds_an_example(cls, task: AnyTask, spec: MemberSpec) -> float:
        """Estimates one training example's part in a network's step, or in a whole `fit`.

        The estimate is for one core of a laptop, and must depend on no measurement.
        """
        return 1e-4

    @classmethod
    def within(cls, task: AnyTask, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        """Returns the spec, with smaller tables if it needs them, or None if it cannot fit."""
        return spec if task.with_members([spec]).weight_count <= max_weights else None


class Network(Member):
    """A member that the training loop trains, and that is usually built around a cell.

    Attributes:
        averages_weights: Whether an epoch of a lone network is scored with its mean weights.
        axes: What the axes of a lone network's variables run over, for a continual run to match
            them with an earlier task's. Axes that are not listed have a fixed size.
    """

    encoder: Encoder
    averages_weights = False

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.shared, self.axes = context.shared, dict[str, Axes]()

    def __call__(self, inputs: Any, seed: tf.Tensor | None = None) -> Any:
        return self.bind(inputs, seed)()

    @abc.abstractmethod
    def bind(self, inputs: Any, seed: tf.Tensor | None = None) -> Deferred:
        """Does the work that is the same for all cells, and returns the rest."""

    def reward_fn(self, batch: Batch, objective: Any) -> Callable[[], tf.Tensor]:
        """Like `bind`, for the reward that a cell gets on a batch."""
        outputs = self.bind(batch.inputs)
        return lambda: objective.reward(outputs(), batch)

    def running(self, architecture: tf.Tensor) -> contextlib.AbstractContextManager[None]:
        """Inside this context a lone network runs this cell."""
        assert self.shared and self.shared.active
        return self.shared.active.running(architecture)

    def new_encoder(self, input_size: int) -> Encoder:
        """Returns the encoder on the shared weights, or else one that belongs to this member."""
        if self.shared:
            return self.shared.encoder("encoder", input_size=input_size)
        cell, units = ActiveCell(CellSpec.parse(self.spec["cell"])), int(self.choices["units"])
        return SharedEncoder(cell, input_size=input_size, units=units, seed=self.seed)

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        """Includes the encoder's, unless those are stored with the shared weights."""
        return self.variables | ({} if self.shared else self.encoder.variables)

    @classmethod
    def share_encoders(cls, networks: Sequence[Self]) -> None:
        """Gives several tasks' networks the first one's encoder, to train it on all of them."""
        for network in networks:
            network.encoder = networks[0].encoder

    def extract(self) -> Self:
        plain = copy.copy(self)
        plain.encoder = self.encoder.extract()
        return plain

    @property
    def weights(self) -> list[tf.Variable]:
        """`zoo.load_cell` expects the cell to come first."""
        return [*self.encoder.variables.values(), *self.variables.values()]

    def front_end(self) -> Servable:
        """Returns the signature `embed`, from raw input to the encoder's inputs and lengths."""
        raise TypeError(f"A {type(self).__name__} has no cell to put a front end before.")
