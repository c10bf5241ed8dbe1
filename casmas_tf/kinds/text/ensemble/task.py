"""An ensemble for labelled texts, as a Task. `--cell=linear` is an ensemble of one member."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from casmas_tf.cells.choice import LINEAR, linear_member
from casmas_tf.cells.encoders import Encoder, padded
from casmas_tf.cells.space import input_width
from casmas_tf.export.saved_models import Servable, float_count, signature
from casmas_tf.export.timing import latency_of
from casmas_tf.features.readers import Reader, Tokens
from casmas_tf.kinds.text.batching import batches_of, even_batches, shuffled
from casmas_tf.kinds.text.data import kept
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.kinds.text.ensemble import costs, sharing
from casmas_tf.kinds.text.ensemble.model import Ensemble, Part, build_part
from casmas_tf.kinds.text.ensemble.network import Network
from casmas_tf.kinds.text.ensemble.parent import Parent, best_parent
from casmas_tf.kinds.text.ensemble.reader import EnsembleReader
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.kinds.text.linear import fitting
from casmas_tf.kinds.text.linear.blocks import ReadingPath
from casmas_tf.kinds.text.linear.continuing import Change
from casmas_tf.kinds.text.linear.model import LinearPath, texts_of
from casmas_tf.kinds.text.model.network import TextModel
from casmas_tf.kinds.text.model.signatures import text_servable
from casmas_tf.kinds.text.steering import HeldOut, selection_loss
from casmas_tf.kinds.text.task import BaseTextTask, TextBatch, rows_at
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices, Member
from casmas_tf.training.blending import Candidates, Loss
from casmas_tf.training.ensemble_task import EarlierTask, EnsembleTask, unused_weights

_ROWS_A_CALL, _LINEAR_ROWS_A_CALL = 128, 2000
_COUNTED_BATCHES = 25  # The linear path's features are chosen on so many batches.
_PLAIN_RATE = 15.0
_COMPARED_ROWS = 2000  # Earlier tasks are tried on so many training rows.
_FEWEST_VECTORS = 64


class TextEnsembleTask(BaseTextTask, EnsembleTask):
    """See `EnsembleTask`.

    If the validation split is a slice of the training file, the linear path ends by learning it
    too. The path keeps what it answered before that, and every validation score uses those answers.
    """

    model: Ensemble
    reader: EnsembleReader

    def __init__(
        self, description: TextDescription, data: TextData | None, members: Sequence[Member]
    ) -> None:
        self.members, self._data = members, data
        self._parent: Parent | None = None
        super().__init__(description, data, unused_weights(members), members[0]["choices"], 0)
        self._compose(members, self.model.parts)

    def build(self, seed: int) -> tuple[Reader, TextModel]:
        parts = self._fresh_parts(self.members, seed)
        return EnsembleReader(self.description), Ensemble(
            Lexicon(self.description), parts, [0.0] * len(parts)
        )

    def with_members(self, members: Sequence[Member], seed: int = 0) -> Self:
        task = copy.copy(self)
        parts = self._fresh_parts(members, derive_seed(seed, self.name))
        for part, member in zip(parts, members, strict=True):
            if self._parent and isinstance(part, Network) and "reads" in member["choices"]:
                self._parent.start(part, member)
        task._compose(members, parts)
        return task

    def building_on(self, earlier: Sequence[EarlierTask]) -> tuple[Self, list[Member]]:
        assert self._data is not None
        if self._data.addition:
            parent: Parent | None = Parent.by_name(earlier[0], self.description)
        else:
            rows = shuffled(self.size("train"))[:_COMPARED_ROWS]
            parent = best_parent(earlier, self.description, lambda: self._examples("train", rows))
        if parent is None:
            return self, []
        task, networks = copy.copy(self), parent.networks(self.description)
        task._parent = parent
        if networks:
            vocabulary = parent.vocabulary(networks[0])
            task.description = {**self.description, "earlier_vocabulary": vocabulary}
            task.description["rare_words"] |= parent.description.get("rare_words", True)
            task.model = Ensemble(Lexicon(task.description), [], [])
            task.model.lexicon.table = self.model.lexicon.table
        reading: Choices = {"reads": parent.task.name, "explained": round(parent.gain, 3)}
        linear: Member = {**linear_member(), "choices": reading}
        return task.with_members(self.members), [linear, *networks]

    @classmethod
    def share_equal_weights(cls, tasks: Sequence[Self]) -> None:
        sharing.share_equal([task.model for task in tasks])

    @classmethod
    def share_encoder(cls, tasks: Sequence[Self]) -> None:
        sharing.share_encoders([task._lead for task in tasks])

    def member_variables(self, place: int) -> dict[str, tf.Variable]:
        part = self.model.parts[place]
        return part.variables | ({} if isinstance(part, Network) else {"held_out": self._held_out})

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return {**self.model.own_variables, "held_out": self._held_out}

    # Training and scoring

    def loss(self, batch: TextBatch, architecture: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        """The loss of a lone network."""
        words = Words(batch.tokens, self.model.lexicon, texts=self.model.texts, training=True)
        return self._lead.loss(words, functools.partial(self.mean_loss, batch), seed)

    @property
    def rate_scales(self) -> dict[str, float]:
        names = [name for name in self.variables if name.endswith("_vectors")]
        return dict.fromkeys(names, float(self.choices.get("vector_rate", 1)))

    @property
    def plain_rates(self) -> dict[str, float]:
        scales = self.rate_scales if self.choices.get("vector_optimizer") == "sgd" else {}
        return {name: _PLAIN_RATE * scale for name, scale in scales.items()}

    def solve(self) -> list[dict[str, float]]:
        assert self._data is not None
        choices, in_passes = self.members[0]["choices"], self._needs_passes
        refit = (self._data.validation_is_a_slice or bool(self._data.addition)) and not in_passes
        rows = shuffled(self.size("train"))[: int(choices.get("examples", self.size("train")))]
        held_out = np.arange(self.size("validation")) if refit else self._sample
        train = self._examples("train", rows if in_passes else np.sort(rows))
        validation = self._examples("validation", held_out)

        def logs(outputs: np.ndarray) -> dict[str, float]:
            sampled = outputs[self._sample] if refit else outputs
            blended = Candidates(self.validation_loss, [sampled]).blend([0])
            score = self.score_of(blended.outputs)
            return {"validation_loss": blended.loss, f"validation_{self.metric.name}": score}

        def fit(
            model: LinearPath, train: fitting.Examples, validation: fitting.Examples
        ) -> list[fitting.Fit]:
            exactly = functools.partial(fitting.fit_exactly, refit=refit)
            solve = fitting.fit_in_passes if in_passes else exactly
            return solve(model, train, validation, lambda outputs: logs(outputs)["validation_loss"])

        own = rows[rows < self._data.own_rows]
        original = train if len(own) == len(rows) else self._examples("train", np.sort(own))
        counted = [*original.batches[:_COUNTED_BATCHES], *(validation.batches if refit else ())]
        shape: dict[str, Any] = {
            "is_pair": self.model.texts > 1,
            "outputs": len(self.outputs),
            "most": int(choices.get("most_features", costs.linear_features(len(self.outputs)))),
        }
        path: LinearPath | ReadingPath
        if self._parent and "reads" in choices:
            change = Change.for_texts(counted, **shape)
            path, fits = self._parent.fit(change, train, validation, fit, self._data, held_out)
            found = {**path.choices}
        else:
            path = LinearPath.for_texts(counted, **shape)
            fits, found = fit(path, train, validation), {"features": path.size}
        found["held_out"] = count = len(held_out) if refit else 0
        self._compose([{**self.members[0], "choices": {**choices, **found}}], [path])
        self._held_out.assign(fits[-1].validation_outputs[:count])
        return [{**one.setting, **logs(one.validation_outputs)} for one in fits]

    def validation_outputs(self) -> np.ndarray:
        return self.outputs_of("validation", self._sample)

    def validation_loss(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        return self._selection_loss(outputs)

    def score_of(self, outputs: np.ndarray) -> float:
        truths = rows_at(self._truths, self._starts["validation"] + self._sample)
        reward = self._with_rule(outputs).reward(truths, tf.constant(outputs, tf.float32))
        return self.metric.scale * float(reward)

    def rows_to_keep(self, count: int) -> kept.KeptRows:
        assert self._data is not None
        unlearning = self._unlearning if self._held_out.shape[0] else None
        return kept.rows_to_keep(self._data, count, unlearning)

    # Costs

    def seconds_an_example(self, member: Member) -> float:
        if member["cell"] == LINEAR:
            return costs.linear_seconds(self.description, in_passes=self._needs_passes)
        return costs.network_seconds(self.description, member)

    def within(self, member: Member, max_weights: int) -> Member | None:
        def changed(**choices: int | str) -> Member:
            return {**member, "choices": {**member["choices"], **choices}}

        if member["cell"] == LINEAR:
            most = costs.linear_features(
                len(self.outputs), max_weights - len(self.columns.names) * len(self.outputs)
            )
            return changed(most_features=most) if most >= costs.FEWEST_FEATURES else None
        if self.with_members([member]).weight_count <= max_weights:
            return member
        if "reads" in member["choices"]:  # Its vectors are not its own to cut.
            return None
        room = max_weights - self.with_members([changed(vectors=_FEWEST_VECTORS)]).weight_count
        if room >= 0:
            return changed(vectors=_FEWEST_VECTORS + room // input_width(member["choices"]))
        has_table = member["choices"].get("table", "none") != "none"
        return self.within(changed(table="none"), max_weights) if has_table else None

    @property
    def weight_count(self) -> int:
        frozen = self.reader.resources.get("frozen_encoder", ()) if self.model.networks else ()
        return float_count([*self.model.weights, *frozen])

    def latency_ms(self) -> float:
        examples = sorted(self._pairs["validation"], key=lambda one: sum(map(len, one.texts)))
        texts = tf.constant(examples[len(examples) // 2].texts)
        answer, fields = self._of_texts.get_concrete_function(), self._fields[:1]
        return latency_of(lambda: answer(texts, fields))

    # Exports

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        reader = self.reader if self.model.networks else self._word_reader
        servable = text_servable(self.model, reader, self.objective, self.columns)
        return servable.joined(Servable({}, [], self.model.lexicon.resources))

    @property
    def encoder(self) -> Encoder:  # type: ignore[override]
        return self._lead.encoder

    def front_end(self) -> Servable:
        @signature(text=tf.TensorSpec([None], tf.string))
        def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
            words = Words(self.reader(text), self.model.lexicon, texts=1)
            return {
                "inputs": padded(self._lead.inputs(words), words.lengths),
                "lengths": words.lengths,
            }

        read = [one for name, one in self._lead.variables.items() if name in self._lead.input_names]
        table = [self.model.lexicon.table] if self._lead.reads_table else []
        resources = {**self.reader.resources, **self.model.lexicon.resources}
        return Servable({"embed": embed}, [*read, *table], resources)

    @property
    def _lead(self) -> Network:
        lead = self.model.parts[0]
        assert isinstance(lead, Network)
        return lead

    @property
    def _needs_passes(self) -> bool:
        return costs.needs_passes(self.description, self.size("train"))

    @property
    def _word_reader(self) -> EnsembleReader:
        return EnsembleReader({**self.description, "encoder": {}})

    def _fresh_parts(self, members: Sequence[Member], seed: int) -> list[Part]:
        return [build_part(self.description, one, len(self.outputs), seed) for one in members]

    def _compose(self, members: Sequence[Member], parts: Sequence[Part]) -> None:
        self.members, self.choices, self.shared = (
            members,
            members[0]["choices"],
            unused_weights(members),
        )
        model = self.model = Ensemble(self.model.lexicon, parts, [one["weight"] for one in members])
        held_out = sum(int(one["choices"].get("held_out", 0)) for one in members)
        width = len(self.description["classes"]) or 1
        self._held_out = tf.Variable(tf.zeros([held_out, width]), trainable=False)
        # These must not refer to the task, or only the garbage collector could free their graphs.
        reader, columns = self.reader, self.columns

        def of_texts(texts: tf.Tensor, fields: tf.Tensor) -> tf.Tensor:
            features = columns(fields) if columns.names else None
            return model(reader(texts)._replace(columns=features), None)

        specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.float32)]
        self._of_texts = tf.function(of_texts, input_signature=specs, autograph=False)
        self._of_places: Any = None

    def outputs_of(
        self, split: str, rows: np.ndarray, architecture: tf.Tensor | None = None
    ) -> np.ndarray:
        """Returns the outputs for some examples. Sorting them by length saves padding."""
        examples = [self._pairs[split][row].texts for row in rows]
        order = np.argsort([max(map(len, texts)) for texts in examples], kind="stable")
        found = []
        for batch in batches_of(order, examples.__getitem__, _ROWS_A_CALL):
            places = self._starts[split] + rows[batch]
            if self.reader.frozen:  # Its states come from the cache.
                found.append(self._cached_outputs(places))
            else:
                sides = zip(*(examples[place] for place in batch), strict=True)
                texts = tf.constant([text for side in sides for text in side])
                found.append(self._of_texts(texts, rows_at(self._fields, places)))
        outputs = np.concatenate(found)[np.argsort(order)].astype(float)
        if self._pairs[split] is self._pairs["validation"] and self._held_out.shape[0]:
            place = [one["cell"] for one in self.members].index(LINEAR)
            outputs += self.members[place]["weight"] * self._unlearning(rows)
        return outputs

    def _cached_outputs(self, places: np.ndarray) -> tf.Tensor:
        self._of_places = self._of_places or tf.function(
            lambda places: self.model(self._batch(places).tokens, None),
            input_signature=[tf.TensorSpec([None], tf.int32)],
            autograph=False,
        )
        return self._of_places(tf.constant(places, tf.int32))

    def _unlearning(self, rows: np.ndarray) -> np.ndarray:
        """Returns what replaces the linear path's validation outputs with its held-out ones."""
        place = [one["cell"] for one in self.members].index(LINEAR)
        linear = Ensemble(self.model.lexicon, self.model.parts[place : place + 1], [1.0])
        learned = [linear(tokens, None) for tokens in self._linear_batches("validation", rows)]
        return self._held_out.numpy()[rows] - np.concatenate(learned)

    def _linear_batches(self, split: str, rows: np.ndarray) -> Iterator[Tokens]:
        texts = (
            self._texts_to_learn if split == "train" else [one.texts for one in self._pairs[split]]
        )
        for batch in even_batches(rows, (texts[row] for row in rows), _LINEAR_ROWS_A_CALL):
            yield self.batch(split, tf.constant(batch)).tokens

    def _examples(self, split: str, rows: np.ndarray) -> fitting.Examples:
        texts = [
            texts_of(one.values, self.model.texts, one.columns)
            for one in self._linear_batches(split, rows)
        ]
        targets, weights = self._targets(split, rows)
        if split == "train" and (teaching := self._teaching):
            share = np.where(rows < len(self._pairs["train"]), teaching.weight, 1)[:, None]
            targets += share * (self.objective.as_targets(teaching.answers[rows]) - targets)
        return fitting.Examples(texts, targets, weights, self.objective.target.is_multi_label)

    def _targets(self, split: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the outputs should be, and how much each example counts."""
        truths = self._truths.numpy()[self._starts[split] + rows]
        by_class = self.description["class_weights"]
        weights = np.array(by_class)[truths] if by_class else np.ones(len(rows))
        if self._weights is not None:
            weights = weights * self._weights[self._starts[split] + rows]
        return self.objective.targets(truths), weights

    @functools.cached_property
    def _selection_loss(self) -> Loss:
        """Under `--class_weights`, the user has said how much each class counts."""
        shares = None if self.description["class_weights"] else self._shares
        held_out = HeldOut(*self._targets("validation", self._sample), shares)
        return selection_loss(self.objective.target, held_out)
