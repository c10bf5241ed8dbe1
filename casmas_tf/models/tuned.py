"""What the fine-tuned members of all kinds have in common."""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from casmas_tf.backbone.model import Backbone, Sequences
from casmas_tf.backbone.record import Slice
from casmas_tf.backbone.tuning import TunedLayers
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.models.member import Context, Member
from casmas_tf.models.objective import AnyTask
from casmas_tf.spaces.model_spec import MemberSpec

_HEAD_RATE = 10.0  # The head starts from nothing, so it must learn faster than the layers.
_SAMPLE_TOKENS = 4000


class TunedMember(Member):
    """A `Slice` of the pretrained encoder, trained under the head that a subclass adds."""

    anneals = True

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self.backbone: Backbone = context.preprocessor.backbone
        part = Slice.of(self.choices, self.backbone.architecture)
        self.layers, self.frozen_depth = TunedLayers(self.backbone, part), part.frozen_layers
        self.variables |= self.layers.variables

    @abc.abstractmethod
    def sequences(self, inputs: Any) -> Sequences:
        """Returns what the encoder reads of a batch's inputs."""

    @classmethod
    @abc.abstractmethod
    def tokens_an_example(cls, task: AnyTask) -> float:
        """Returns the mean number of tokens that the encoder reads for an example."""

    def start(self, task: AnyTask) -> None:
        def sample() -> Sequences:
            count = max(int(_SAMPLE_TOKENS / self.tokens_an_example(task)), 1)
            rows = tf.constant(sample_evenly(task.size("train"), count), tf.int64)
            return self.sequences(task.examples["train"].inputs(rows))

        self.layers.start(sample)

    @property
    def rate_scales(self) -> Mapping[str, float]:
        return dict.fromkeys(self.variables.keys() - self.layers.variables.keys(), _HEAD_RATE)

    @classmethod
    def seconds_an_example(cls, task: AnyTask, spec: MemberSpec) -> float:
        architecture = task.description["backbone"]["architecture"]
        part = Slice.of(spec["choices"], architecture)
        return cls.tokens_an_example(task) * part.training_seconds(architecture)
