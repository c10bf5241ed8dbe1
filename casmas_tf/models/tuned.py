"""What the fine-tuned members of all kinds have in common."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.backbone.changes import NewChange
from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.record import ChangeRanks, Slice, digits
from casmas_tf.backbone.shared_layers import SharedLayers
from casmas_tf.backbone.tuning import ChangedLayers, TunedLayers
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.models.member import Context, Member
from casmas_tf.models.objective import AnyTask, Batch
from casmas_tf.spaces.model_spec import MemberSpec

_HEAD_RATE = 10.0  # The head starts from nothing, so it must learn faster than the layers.
_SAMPLE_TOKENS = 4000
_COST_OF_A_CHANGE = 0.8  # The frozen kernels need no gradients.
_LEAST_LOSS = 0.02  # Otherwise the batches that every slice gets right would decide.


class ChangeRecipe(NamedTuple):
    """How a kind trains a change to an encoder of 384 units.

    Attributes:
        many_tokens: A task of so many training tokens gets all the room for its change.
    """

    rate: float = 2e-3
    sparsity: float = 1e-3
    many_tokens: int = 400_000


class TunedMember(Member):
    """A `Slice` of the pretrained encoder, trained under the head that a subclass adds.

    With the choice "layer_decay", each layer learns at that share of the next one's rate.

    With "rank", the layers stay frozen, and it trains a change to them at the "change_rate". See
    `ChangeRanks` and `NewChange`, whose conditions are the choices "sparsity" and "orthogonal".
    """

    anneals, change_recipe = True, ChangeRecipe()

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.backbone: Backbone = context.preprocessor.backbone
        part = Slice.of(self.choices, self.backbone.architecture)
        self.layers: Any
        if (changes := ChangeRanks.of(self.choices)).rank:
            self.layers = ChangedLayers(self.backbone, part, changes, seed)
        else:
            self.layers = TunedLayers(self.backbone, part)
        self.frozen_depth = self.layers.frozen_depth
        self.variables |= self.layers.variables

    @abc.abstractmethod
    def sequences(self, inputs: Any) -> Sequences:
        """Returns what the encoder reads of a batch's inputs."""

    @classmethod
    @abc.abstractmethod
    def tokens_an_example(cls, task: AnyTask) -> float:
        """Returns the mean number of tokens that the encoder reads for an example."""

    def start(self, task: AnyTask) -> None:
        self.layers.start(lambda: self.sample(task))
        if self.new_change and "reads" in self.choices:
            task.earlier.start(self)
        if self.new_change and self.choices.get("orthogonal"):
            self.new_change.avoid(self.layers.line)

    @property
    def new_change(self) -> NewChange | None:
        return getattr(self.layers, "new", None)

    def finish_change(self) -> None:
        """Replaces the change that was trained with the components that were kept of it."""
        self.layers.finish()
        del self.variables["new_change"]
        self.variables |= self.layers.variables
        self.choose(change=digits(self.layers.line[-1].ranks))

    def penalty(self) -> tf.Tensor | float:
        strength = float(self.choices.get("sparsity", 0))
        return strength * self.new_change.norms() if self.new_change and strength else 0.0

    @property
    def weights(self) -> list[tf.Variable]:
        of_layers = self.layers.variables
        others = [variable for name, variable in self.variables.items() if name not in of_layers]
        return [*self.layers.weights, *others]

    def sample(self, task: AnyTask) -> Sequences:
        """Returns the training sequences by which heads and units are ranked."""
        count = max(int(_SAMPLE_TOKENS / self.tokens_an_example(task)), 1)
        rows = tf.constant(sample_evenly(task.size("train"), count), tf.int64)
        return self.sequences(task.examples["train"].inputs(rows))

    @property
    def rate_scales(self) -> Mapping[str, float]:
        decay = float(self.choices.get("layer_decay", 1))
        scales = {
            variable.ref(): decay**depth
            for depth, layer in enumerate(reversed(self.layers.layers))
            for variable in layer.values()
        }
        if self.new_change:
            rate = float(self.choices["change_rate"]) / float(self.choices["learning_rate"])
            scales[self.new_change.change.values.ref()] = rate
        return {name: scales.get(one.ref(), _HEAD_RATE) for name, one in self.variables.items()}

    def adversarial_loss(
        self,
        loss_with: Callable[[tf.Tensor | None], tf.Tensor],
        inputs: Any,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """Returns `loss_with(seed)`, after moving the token vectors in the worst direction.

        The choice "adversarial" is the length of each sequence's move (Miyato et al. 2017).
        """
        if seed is None or not (size := float(self.choices.get("adversarial", 0))):
            return loss_with(seed)
        sequences, layers = self.sequences(inputs), self.layers
        probe = tf.zeros_like(sequences.states(layers.part.frozen_layers))
        try:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(probe)
                layers.moved = probe
                plain_loss = loss_with(None)
            slopes = tf.convert_to_tensor(tape.gradient(plain_loss, probe))
            owners, squares = sequences.layout.owners, tf.reduce_sum(slopes**2, 1, keepdims=True)
            sums = tf.math.unsorted_segment_sum(squares, owners, tf.size(sequences.lengths))
            directions = tf.math.divide_no_nan(slopes, tf.gather(tf.sqrt(sums), owners))
            layers.moved = size * tf.stop_gradient(directions)
            return loss_with(seed)
        finally:
            layers.moved = None

    @classmethod
    def seconds_an_example(cls, task: AnyTask, spec: MemberSpec) -> float:
        architecture = task.description["backbone"]["architecture"]
        part = Slice.of(spec["choices"], architecture)
        share = _COST_OF_A_CHANGE if spec["choices"].get("rank") else 1
        return share * cls.tokens_an_example(task) * part.training_seconds(architecture)

    # What a search of slices asks

    def share(self, shared: SharedLayers) -> None:
        """Gives up the member's own layers. From then on it runs the slice that is `running`."""
        for name in self.layers.variables:
            del self.variables[name]
        self.layers.shared = shared

    def running(self, architecture: tf.Tensor) -> contextlib.AbstractContextManager[None]:
        assert self.layers.shared
        return self.layers.shared.running(architecture)

    def reward_fn(self, batch: Batch, objective: Any) -> Callable[[], tf.Tensor]:
        """Rewards a low loss, which tells slices apart on far fewer examples than the metric.

        Its logarithm has the same scale in all tasks. The sign is that of the task's metric.
        """
        self.sequences(batch.inputs).states(0)  # All slices share the tokens and their vectors.
        return lambda: objective.metric.oriented(
            -tf.math.log(self.loss(batch, objective, None) + _LEAST_LOSS)
        )
