"""A captioner as the ensemble of a model search."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.choice import LINEAR
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.spec import CellSpec
from casmas_tf.export.saved_models import Servable, float_count
from casmas_tf.export.timing import latency_of
from casmas_tf.features.stores import sample_evenly
from casmas_tf.kinds.captions.base_task import BaseCaptionTask
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import CaptionDescription, uses_bank
from casmas_tf.kinds.captions.ensemble import kernel_path, space
from casmas_tf.kinds.captions.ensemble.candidates import CaptionCandidates, Outputs
from casmas_tf.kinds.captions.ensemble.consensus import Consensus
from casmas_tf.kinds.captions.ensemble.kernel_path import KernelPath
from casmas_tf.kinds.captions.ensemble.parts import Network, Part
from casmas_tf.kinds.captions.ensemble.validation import Validation
from casmas_tf.kinds.captions.model.batches import CaptionBatch, ClipBatch
from casmas_tf.kinds.captions.model.decoding import Decoded
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.kinds.captions.model.signatures import frame_front_end
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.training.ensemble_task import EnsembleOfParts, unused_weights

_NARROW_FEATURES = 128


class CaptionEnsembleTask(BaseCaptionTask, EnsembleOfParts):
    """See `EnsembleTask`. `Outputs` says what the validation outputs hold."""

    validation_sample = 128

    def __init__(
        self,
        description: CaptionDescription,
        data: CaptionData | None,
        members: Sequence[MemberSpec],
    ) -> None:
        super().__init__(description, data, unused_weights(members), members[0]["choices"])
        self._data, max_words = data, description["max_words"]
        if data:
            training = self._captions
            self._grams = Grams.of_captions(training.words, training.owners, len(self.words))
            self.description = {**description, "grams": self._grams.size}
            self._validation = Validation(
                self._clips["validation"],
                sample_evenly(self.size("validation"), self.validation_sample),
                self._ids,
                self._grams,
                self._cider("validation"),
            )
        else:
            self._grams = Grams(description.get("grams", 1), len(self.words), max_words)
        self._compose(members, [self._fresh(member, 0) for member in members])

    def member_variables(self, place: int) -> dict[str, tf.Variable]:
        return self._parts[place].variables

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        parts = {f"member_{place}": part.variables for place, part in enumerate(self._parts)}
        return {
            f"{owner}/{name}": variable
            for owner, own in {**parts, "grams": self._grams.variables}.items()
            for name, variable in own.items()
        }

    @property
    def rate_scales(self) -> dict[str, float]:
        """Adam moves every weight alike, so wide features would saturate the first layer."""
        scale = min(_NARROW_FEATURES / self.description["feature_width"], 1.0)
        return {name: scale for name in self.variables if name.endswith("/frame_kernel")}

    @classmethod
    def share_encoder(cls, tasks: Sequence[Self]) -> None:
        """The decoder's cell is shared too."""
        models = [part.model for task in tasks for part in task._parts if isinstance(part, Network)]
        for model in models:
            model.encoder, model.decoder = models[0].encoder, models[0].decoder

    def loss(
        self, batch: CaptionBatch, architecture: tf.Tensor | None, seed: tf.Tensor
    ) -> tf.Tensor:
        return self._loss_of(self._lead.model, batch, self._lead.architecture, seed)

    def reward_fn(self, batch: ClipBatch) -> Deferred:
        raise TypeError("An ensemble has no shared weights with which to reward a cell.")

    def solve(self) -> list[dict[str, float]]:
        assert self._data
        clips, captions = self._data.splits["train"], self._captions
        share = int(self.choices.get("examples", captions.size)) / captions.size
        kept = sample_evenly(len(clips), max(int(share * len(clips)), space.CLIPS_A_TOPIC))
        rows = np.isin(captions.owners, kept)
        examples = kernel_path.Examples(
            self._data.directions([clips[place] for place in kept]),
            captions.words[rows],
            np.searchsorted(kept, captions.owners[rows]),
        )
        most = int(self.choices.get("most_features", space.MOST_ANCHORS))
        choices = {**self.choices, **space.linear_choices(len(kept), most)}
        path = KernelPath(self.description, choices)
        path.fit(examples, self._grams)
        self._compose([{**self.members[0], "choices": choices}], [path])
        outputs = self.validation_outputs()
        loss, score = self.validation_loss(outputs)[0], self.score_of(outputs)
        return [{"validation_loss": loss, "validation_cider": score}]

    def validation_outputs(self) -> np.ndarray:
        return self._validate().rows()

    def validation_loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros_like(outputs)
        gradient[:, 0] = 1 / len(outputs)
        return float(outputs[:, 0].mean()), gradient

    @property
    def validation_examples(self) -> int:
        return self._validation.caption_count

    def candidates(self, outputs: Sequence[np.ndarray]) -> CaptionCandidates:
        known = self._validation
        return CaptionCandidates(self.validation_loss, outputs, known.true, known.caption_count)

    def are_alike(self, cell: str, other: str) -> bool:
        """Likelihood ranks each network alone, so it would favour variants of the best one."""
        return CellSpec.parse(cell).unnumbered() == CellSpec.parse(other).unnumbered()

    def score_of(self, outputs: np.ndarray) -> float:
        return self._validation.cider_of(Outputs.of_rows(outputs, self._grams.size))

    def seconds_an_example(self, member: MemberSpec) -> float:
        return space.seconds_a_caption(self.description, member, self._captions.mean_length)

    def within(self, member: MemberSpec, max_weights: int) -> MemberSpec | None:
        if member["cell"] != LINEAR:
            return member if self.with_members([member]).weight_count <= max_weights else None
        most = space.anchors_within(self.description, len(self._clips["train"].clips), max_weights)
        return {**member, "choices": {**member["choices"], "most_features": most}} if most else None

    @property
    def weight_count(self) -> int:
        """A backbone does not count, since the search cannot change it."""
        return float_count(self.captioner(None).weights)

    def latency_ms(self) -> float:
        """The time from a clip's features to its caption, without the backbone."""
        clip = self._clips["validation"](tf.constant([0]))
        captioner = self.captioner(None)
        answer = tf.function(lambda: captioner(clip.features, clip.lengths), autograph=False)
        return latency_of(answer.get_concrete_function())

    def captioner(self, architecture: tf.Tensor | None) -> Consensus:
        return self._consensus([part.extract() for part in self._parts])

    def front_end(self) -> Servable:
        return frame_front_end(self._lead.model)

    @property
    def _lead(self) -> Network:
        assert isinstance(self._parts[0], Network)
        return self._parts[0]

    def _decode(self, batch: ClipBatch, architecture: tf.Tensor | None) -> Decoded:
        return self._answer(batch.features, batch.lengths)[0]

    def _consensus(self, parts: Sequence[Part]) -> Consensus:
        weighted = zip(parts, (member["weight"] for member in self.members), strict=True)
        used = [(part, weight) for part, weight in weighted if weight]
        return Consensus(used, self._grams, self.description["feature_mean"])

    def _fresh(self, member: MemberSpec, seed: int) -> Part:
        choices = member["choices"]
        if member["cell"] == LINEAR:
            return KernelPath(self.description, choices)
        network = Network(self.description, member, seed)
        if self._data:
            network.model.start_at_frequencies(self._captions.word_counts)
            if choices.get("pretrained") and "token_table" in choices:
                network.start_at_table(str(choices["token_table"]))
        return network

    def _compose(self, members: Sequence[MemberSpec], parts: Sequence[Part]) -> None:
        self.members, self._parts = members, parts
        self.description = {**self.description, "bank": uses_bank(members)}
        self.choices, self.shared = members[0]["choices"], unused_weights(members)
        if isinstance(parts[0], Network):
            self.encoder = parts[0].model.encoder
        specs = [
            tf.TensorSpec([None, self.description["feature_width"]]),
            tf.TensorSpec([None], tf.int32),
        ]
        self._answer = tf.function(self._consensus(parts), input_signature=specs, autograph=False)
        if self._data:
            self._validate = self._validation.of_part(parts[0], self._captions.word_counts)
