"""A reader as the ensemble of a model search."""

import copy
import statistics
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.architecture import to_architecture
from casmas_tf.cells.choice import LINEAR, linear_member
from casmas_tf.cells.encoders import SharedEncoder
from casmas_tf.cells.space import input_width
from casmas_tf.cells.spec import CellSpec
from casmas_tf.export.saved_models import float_count
from casmas_tf.export.timing import latency_of
from casmas_tf.features.stores import sample_evenly
from casmas_tf.kinds.reading import scoring, space
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.parts import Part, outputs_of
from casmas_tf.kinds.reading.task import BaseReadingTask
from casmas_tf.models.blending import Candidates
from casmas_tf.search.racing import LINEAR_RATE, fit_by_adam
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.training.ensemble_task import EarlierTask, EnsembleOfParts, unused_weights

_AT_ONCE, _MOST_WINDOWS, _FINE_TUNING_RATE = 64, 500, 0.001
_OF_A_SEARCH = ("trial", "epochs", "epoch_steps", "examples", "explained")


class ReadingEnsembleTask(BaseReadingTask, EnsembleOfParts):
    """See `EnsembleTask`. A validation question is read only in the window of its answer."""

    def __init__(
        self,
        description: ReadingDescription,
        data: ReadingData | None,
        members: Sequence[MemberSpec],
    ) -> None:
        super().__init__(description, data, unused_weights(members), members[0]["choices"])
        # An earlier task's weights to start from, by whether they are those of a linear path.
        self._earlier: dict[bool, Mapping[str, np.ndarray]] = {}
        if data:
            of_spans, questions = description["form"] == "spans", self._questions["validation"]
            self.validation_sample = _MOST_WINDOWS if of_spans else self.validation_sample
            rows = [row for row, one in enumerate(questions) if one.can_be_learned or not of_spans]
            self._rows = [rows[at] for at in sample_evenly(len(rows), self.validation_sample)]
            self._sample = self.batch("validation", tf.constant(self._rows))
            self._loss_and_gradient = tf.function(self._sample_loss, autograph=False)
        self._compose(members, [self._fresh(member, 0) for member in members])

    def member_variables(self, place: int) -> dict[str, tf.Variable]:
        return self._parts[place].all_variables

    @property
    def rate_scales(self) -> dict[str, float]:
        """A member that starts from an earlier task learns slowly, so as not to unlearn it."""
        scales, usual = super().rate_scales, float(self.choices.get("learning_rate", LINEAR_RATE))
        factor = _FINE_TUNING_RATE / usual if "reads" in self.choices else 1.0
        return {name: factor * scales.get(name, 1.0) for name in self.variables}

    @classmethod
    def share_encoder(cls, tasks: Sequence[Self]) -> None:
        networks = [part for task in tasks for part in task._parts if part.encoder]
        for network in networks:
            network.encoder = networks[0].encoder

    def solve(self) -> list[dict[str, float]]:
        return fit_by_adam(self)

    def validation_outputs(self) -> np.ndarray:
        parts = np.array_split(self._rows, -(-len(self._rows) // _AT_ONCE))
        return np.concatenate([self._outputs(rows).numpy() for rows in parts])

    def validation_loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self._loss_and_gradient(tf.constant(outputs, tf.float32))
        return float(loss), gradient.numpy()

    def candidates(self, outputs: Sequence[np.ndarray]) -> Candidates:
        """One span among thousands tells more than a label does, so it counts as several examples.

        With twice the loss as that factor, `ensembles.evidence` is the true log-likelihood ratio.
        """
        found = super().candidates(outputs)
        if self.description["form"] == "spans":
            found.examples = round(found.examples * max(2 * self.validation_loss(outputs[0])[0], 1))
        return found

    def score_of(self, outputs: np.ndarray) -> float:
        asked = [self._questions["validation"][row] for row in self._rows]
        texts = self._form.texts(tf.constant(outputs, tf.float32), self._sample, asked)
        pairs = zip(texts, asked, strict=True)
        return statistics.fmean(scoring.answer_scores(text, one.answers)[0] for text, one in pairs)

    def seconds_an_example(self, member: MemberSpec) -> float:
        return space.seconds_a_question(self.description, member)

    def within(self, member: MemberSpec, max_weights: int) -> MemberSpec | None:
        """Only the table of hashed features, or of word vectors, can shrink."""
        if "reads" in member["choices"]:  # It has the shapes of the earlier weights.
            return member if self.with_members([member]).weight_count <= max_weights else None
        name = "most_features" if member["cell"] == LINEAR else "vectors"

        def with_rows(rows: int) -> MemberSpec:
            return {**member, "choices": {**member["choices"], name: rows}}

        def weights(one: MemberSpec) -> int:
            return self.with_members([one]).weight_count

        of_spans = self.description["form"] == "spans"
        most = int(member["choices"].get(name, space.LINEAR_ROWS if of_spans else space.STORY_ROWS))
        if weights(with_rows(most)) <= max_weights:
            return with_rows(most)
        least, more = (weights(with_rows(space.FEWEST_ROWS + extra)) for extra in (0, 1))
        if least > max_weights:
            return None
        return with_rows(space.FEWEST_ROWS + (max_weights - least) // (more - least))

    @property
    def weight_count(self) -> int:
        servable = self.servable(None)
        return servable.weight_count + float_count(servable.resources.get("frozen_encoder", ()))

    def latency_ms(self) -> float:
        questions = sorted(self._questions["validation"], key=lambda one: len(one.context))
        context, question = (tf.constant([text]) for text in questions[len(questions) // 2][:2])
        answer = self.servable(None).signatures["serving_default"].get_concrete_function()
        return latency_of(lambda: answer(context, question))

    def building_on(self, earlier: Sequence[EarlierTask]) -> tuple[Self, list[MemberSpec]]:
        """Members for spans start from the weights of the earlier task that answers this best."""
        keys = ("kind", "form", "encoder")
        offers = [
            self._starting_from(other)
            for other in earlier
            if self.description["form"] == "spans"
            and all(other.description.get(key) == self.description.get(key) for key in keys)
        ]
        best = max(offers, key=lambda offer: offer[1][0]["choices"]["explained"], default=None)
        return best or (self, [])

    def _starting_from(self, other: EarlierTask) -> tuple[Self, list[MemberSpec]]:
        """Returns the linear path, which may start at zero, and the first network."""
        task, members = copy.copy(self), {True: linear_member()}
        task._earlier = {}
        for place, member in reversed(list(enumerate(other.members))):
            is_linear, prefix = member["cell"] == LINEAR, f"member_{place}/"
            choices = {k: v for k, v in member["choices"].items() if k not in _OF_A_SEARCH}
            members[is_linear] = {**member, "choices": choices, "weight": 1.0}
            task._earlier[is_linear] = {
                name.removeprefix(prefix): values
                for name, values in other.weights.items()
                if name.startswith(prefix)
            }
        found: list[MemberSpec] = [
            {**one, "choices": {**one["choices"], "reads": other.name}} for one in members.values()
        ]
        outputs = task.with_members(found[-1:]).validation_outputs()
        loss, (even, _) = (
            self.candidates([outputs]).blend([0]).loss,
            self.validation_loss(0 * outputs),
        )
        found[0]["choices"] = {**found[0]["choices"], "explained": 1 - loss / (even or 1)}
        return task, found

    def _sample_loss(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            loss = tf.reduce_mean(self._form.losses(outputs, self._sample))
        return loss, tape.gradient(loss, outputs)

    def _fresh(self, member: MemberSpec, seed: int) -> Part:
        choices = member["choices"]
        if member["cell"] == LINEAR:
            part = self._form.linear(choices)
        else:
            cell, units = CellSpec.parse(member["cell"]), int(choices["units"])
            encoder = SharedEncoder(
                input_size=input_width(choices), units=units, nodes=cell.nodes, seed=seed
            )
            part = self._form.network(
                {**space.usual(self.description["form"]), **choices}, encoder, seed
            )
            part.architecture = to_architecture(cell)
        if "reads" in choices:
            for name, values in self._earlier.get(member["cell"] == LINEAR, {}).items():
                part.all_variables[name].assign(values)
        return part

    def _compose(self, members: Sequence[MemberSpec], parts: Sequence[Part]) -> None:
        self.members, self._parts = members, parts
        self.choices, self.shared = members[0]["choices"], unused_weights(members)
        if parts[0].encoder:
            self.encoder = parts[0].encoder
        self._use([(part, one["weight"]) for part, one in zip(parts, members, strict=True)])
        self._outputs = tf.function(
            lambda rows: outputs_of(self._used, self._read(self.batch("validation", rows)), None),
            input_signature=[tf.TensorSpec([None], tf.int64)],
            autograph=False,
        )
