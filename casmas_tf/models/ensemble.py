"""A model: weighted members between a preprocessor and an objective."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.choice import Cell, resolve_cell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.data.dataset import Description
from casmas_tf.export.saved_models import Servable
from casmas_tf.metrics.metric import Metric
from casmas_tf.models.member import Context, Member, Network
from casmas_tf.models.parts import ModelParts
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import MemberSpec, ModelSpec

_Value = TypeVar("_Value")


class Ensemble:
    """Built with fresh weights from a description and its members' specs.

    A single model is an ensemble of one member. If that is a network on `shared` weights, as in the
    paper, it is called a lone network: other tasks may read the same weights, and a cell search may
    change the cell that they run.

    Args:
        data: The dataset, for a preprocessor that is fitted to more than the description holds.

    Attributes:
        members: The first one is the best network, if there is any. It supplies the model's cell.
        used: The members whose weight is not 0. Only those are computed and exported.
    """

    def __init__(
        self,
        parts: ModelParts,
        description: Description,
        specs: Sequence[MemberSpec],
        shared: SharedWeights | None = None,
        seed: int = 0,
        data: Any = None,
    ) -> None:
        self.parts, self.name, self._shared = parts, description["task"], shared
        self.preprocessor: Any = parts.preprocessor(description, shared, data)
        self.objective: Any = parts.objective(self.preprocessor.description)
        self._build(specs, seed)

    def with_members(self, specs: Sequence[MemberSpec], seed: int = 0) -> Self:
        """Returns the model with other members, whose weights are fresh."""
        model = copy.copy(self)
        model._build(specs, seed)
        return model

    def member_class(self, spec: MemberSpec) -> type[Member]:
        return self.parts.member_class(spec["cell"], self.objective, is_lone=self.is_lone)

    def _build(self, specs: Sequence[MemberSpec], seed: int) -> None:
        context = Context(self.preprocessor, self.objective, self._shared)
        seed = derive_seed(seed, self.name)
        self.members: list[Any] = [self.member_class(spec)(spec, context, seed) for spec in specs]
        self.used = [member for member in self.members if member.weight]
        self._graphs: dict[Any, Callable[..., Any]] = {}

    # What the model is

    @property
    def description(self) -> Any:
        return self.objective.describe(self.specs)

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    @property
    def specs(self) -> list[MemberSpec]:
        return [member.spec for member in self.members]

    @property
    def spec(self) -> ModelSpec:
        lead = self.members[0]
        spec: ModelSpec = {"cell": str(self.cell), "choices": dict(lead.choices)}
        return spec if self.is_lone else {**spec, "members": self.specs}

    @property
    def cell(self) -> Cell:
        cell = self._shared.cell if self._shared else resolve_cell(self.members[0].spec["cell"])
        assert not isinstance(cell, int), "a search has not chosen its cell yet"
        return cell

    @property
    def units(self) -> int:
        return int(self.members[0].choices.get("units", 0))

    @property
    def network(self) -> Network:
        """The first member, for code that has made sure that it is a network."""
        assert isinstance(self.members[0], Network)
        return self.members[0]

    @property
    def is_lone(self) -> bool:
        return self._shared is not None

    @property
    def shared(self) -> SharedWeights:
        """The weights of a lone network that other tasks may read."""
        assert self._shared is not None
        return self._shared

    # Answering

    def __call__(self, inputs: Any) -> Any:
        """Maps what the preprocessor gives to the outputs, without dropout."""
        return self.objective.combine(self.used, inputs)

    def traced(
        self, key: str, function: Callable[..., Any], *signature: tf.TensorSpec
    ) -> Callable[..., Any]:
        """Returns `function` as a graph, which is traced only at the first request under `key`.

        `function` should not refer to the model. Only the garbage collector could then free the
        graph, and a search makes many.
        """
        if key not in self._graphs:
            active = self._shared and self._shared.active
            self._graphs[key] = (
                active.traced(function, signature)
                if active
                else tf.function(function, input_signature=signature, autograph=False)
            )
        return self._graphs[key]

    def servable(self) -> Servable:
        """Returns the signatures from raw input to answer. They work in memory and exported."""
        servable = self.objective.servable(self)
        if not (shared := self.frozen_weights):
            return servable
        return servable.joined(Servable({}, shared, self.preprocessor.backbone.resources))

    @property
    def frozen_weights(self) -> list[tf.Variable]:
        """What the members read of the pretrained encoder. An export holds it once."""
        depths = [member.frozen_depth for member in self.used if member.frozen_depth is not None]
        return self.preprocessor.backbone.weights(max(depths)) if depths else []

    @property
    def weight_count(self) -> int:
        return self.objective.weight_count(self)

    # Variables, under the names by which a run stores them

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        """The variables that no other task reads, without the task's name."""
        common = {name: v for one in self.members for name, v in one.common_variables.items()}
        return self._by_member(lambda member: member.stored_variables) | common

    @property
    def variables(self) -> dict[str, tf.Variable]:
        shared = self._shared.variables if self._shared else {}
        return shared | self._under_name(self.own_variables)

    @property
    def rate_scales(self) -> dict[str, float]:
        shared = self._shared.rate_scales if self._shared else {}
        return shared | self._under_name(self._by_member(lambda member: member.rate_scales))

    @property
    def plain_rates(self) -> dict[str, float]:
        return self._under_name(self._by_member(lambda member: member.plain_rates))

    @property
    def axes(self) -> dict[str, Axes]:
        """What the axes of each of a lone network's variables run over."""
        axes = {
            name: self.network.axes.get(name, [Role.FIXED] * variable.shape.rank)
            for name, variable in self.own_variables.items()
        }
        return self.shared.axes | self._under_name(axes)

    def _by_member(self, values_of: Callable[[Member], Mapping[str, _Value]]) -> dict[str, _Value]:
        return {
            name if self.is_lone else f"member_{place}/{name}": value
            for place, member in enumerate(self.members)
            for name, value in values_of(member).items()
        }

    def _under_name(self, values: Mapping[str, _Value]) -> dict[str, _Value]:
        return {f"tasks/{self.name}/{name}": value for name, value in values.items()}
