"""Sums up a task's rows, and turns a stored model and further sums into a grown model."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from casmas_tf.cells.member_types import ADDED
from casmas_tf.kinds.abilities import Arrays
from casmas_tf.kinds.text.batching import even_batches, shuffled
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target, class_weights
from casmas_tf.kinds.text.description import TextDescription, texts_read
from casmas_tf.kinds.text.growing import classes
from casmas_tf.kinds.text.growing.head import ENCODER, WORDS, AddedHead, frequencies_of
from casmas_tf.kinds.text.growing.sums import Solution, Sums
from casmas_tf.kinds.text.linear import solver
from casmas_tf.kinds.text.pretrained.heads import by_example
from casmas_tf.models.member import Context
from casmas_tf.models.parts import EarlierTask, Grown, ModelParts
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import Choices, MemberSpec

# Of a larger split, the first sums take a sample, with a few rows of every class.
_MOST_ROWS, _MOST_TOKENS, _FEWEST_OF_A_CLASS = 20_000, 300_000, 10
_ROWS_A_CALL = 2000


def sums_of(task: Task, is_limited: bool) -> Arrays:
    """Implements `ModelParts.sums_of`. Under a limit, it adds no pass through the encoder."""
    if task.is_lone or "pictures" in task.description:
        return {}
    backbone, depths = task.preprocessor.backbone, [one.frozen_depth for one in task.used]
    reads_encoder = backbone and (not is_limited or len(backbone.layers) in depths)
    splits = ["train", "validation"] if task.data.learns_validation else ["train"]
    samples = {split: _sample(task, split, bool(reads_encoder)) for split in splits}
    searched = sum(weights.sum() for _, weights in samples.values())
    return _first_sums(task, ENCODER if reads_encoder else WORDS, samples, searched).as_arrays()


def grown(parts: ModelParts, earlier: EarlierTask, stored: Arrays, data: TextData) -> Grown:
    """Implements `TakesAdditions.grown`."""
    assert data.addition
    before = cast(TextDescription, earlier.description)
    description = classes.with_rows(before, data)
    moves = classes.moves(before, description)
    membership = _membership(earlier) @ moves
    new_rows = {s: np.arange(data.sizes[s] - data.addition.kept[s]) for s in data.splits}
    model = _Growing(parts, earlier, description, membership, data)
    if stored:
        sums = Sums.of(stored).regrouped(moves, are_exclusive=not data.target.is_multi_label)
    else:
        sums = model.sums_of_earlier_rows()

    sums, held_out = model.plus(sums, "train", new_rows["train"]), None
    if data.learns_validation:
        if not data.source.given:  # Its score must come from before its rows are learned.
            held_out = model.outputs(sums, "validation")
        sums = model.plus(sums, "validation", new_rows["validation"])
    return Grown(model.stored(sums, held_out), sums.as_arrays())


def relabelled(
    parts: ModelParts, earlier: EarlierTask, stored: Arrays, names: Mapping[str, str]
) -> Grown:
    """Implements `TakesAdditions.relabelled`."""
    before = cast(TextDescription, earlier.description)
    description = classes.with_names(before, names)
    moves = classes.moves(before, description, names)
    model = _Growing(parts, earlier, description, _membership(earlier) @ moves)
    if not stored:
        return Grown(model.stored(None), {})
    sums = Sums.of(stored).regrouped(moves, are_exclusive="separator" not in description)
    return Grown(model.stored(sums if sums.added.any() else None), sums.as_arrays())


class _Growing:
    """An earlier model's searched members, under the classes of a new `description`."""

    def __init__(
        self,
        parts: ModelParts,
        earlier: EarlierTask,
        description: TextDescription,
        membership: np.ndarray,
        data: TextData | None = None,
    ) -> None:
        self._parts, self._earlier, self._description = parts, earlier, description
        self._members = [one for one in earlier.members if one["cell"] != ADDED.name]
        self._membership, self._is_searched = membership, membership.sum(axis=0) > 0
        before = cast(TextDescription, earlier.description)
        slope, shift = before.get("score_line", (1 / before.get("temperature", 1.0), 0.0))
        line = earlier.members[-1]["choices"] if _has_head(earlier) else {}
        self._line: Choices = {"slope": line.get("slope", slope), "shift": line.get("shift", shift)}
        if data:
            self._task = Task(parts, description, [_spec(self._line)], None, 0, data)
        self._searched: Task | None = None

    def sums_of_earlier_rows(self) -> Sums:
        """An earlier release stored no sums, so they are made of the rows that are still known."""
        data, description = self._task.data, self._description
        source = ENCODER if "backbone" in description else WORDS
        rows = data.addition.earlier or [row._replace(weight=0.0) for row in data.splits["train"]]
        known = dataclasses.replace(data, splits={"train": rows})
        task = Task(self._parts, description, self._task.specs, None, 0, known)
        searched = description.get("training_examples", len(rows))
        sample = _sample(task, "train", source == ENCODER)
        return _first_sums(task, source, {"train": sample}, searched)

    def plus(self, sums: Sums, split: str, rows: np.ndarray) -> Sums:
        """Adds rows, and the searched members' errors on those whose class they know."""
        task, head = self._task, _head(self._task, _source_of(sums), sums.scales)
        is_exclusive = not (head.has_one_output or task.objective.target.is_multi_label)
        for own, tokens in _batches(task, split, rows, head):
            targets, weights = task.targets[split].unweighted(own), _weights(task, split)[own]
            judged = targets if is_exclusive else np.ones([len(own), head.outputs])
            errors, is_known = targets.copy(), judged @ self._is_searched > 0
            if is_known.any():
                errors[is_known] -= self._answers(split, own[is_known])
            features, targets, repeated = _flat(head, tokens, targets, weights)
            errors = repeated[:, None] * errors.reshape(targets.shape)
            sums = sums.plus(features, targets, repeated)
            sums = sums.plus_errors(features, errors, weights[:, None] * judged)
        return sums

    def outputs(self, sums: Sums, split: str) -> np.ndarray:
        """Returns the outputs of the whole model that these sums give."""
        task = self._restored(self.stored(sums))
        return task.preprocessor.outputs(task, task.examples[split], np.arange(task.size(split)))

    def stored(self, sums: Sums | None, held_out: np.ndarray | None = None) -> EarlierTask:
        """Returns the grown model. Without `sums`, its classes are only regrouped."""
        description, choices = self._description, dict(self._line)
        arrays = {"membership": self._membership}
        if sums:
            description = self._weighted(sums)
            solution = _solution(sums, description, self._is_searched)
            choices |= {"features": _source_of(sums), "trust": solution.trust}
            arrays["kernel"] = np.hstack(solution[: 2 if solution.trust < 1 else 1])
            arrays["sharpness"] = solution.sharpness
            if sums.scales.size:
                arrays |= {"scales": sums.scales, "frequencies": frequencies_of(description)}
        width = len(description["classes"]) or 1
        arrays["held_out"] = np.zeros([0, width]) if held_out is None else held_out
        choices["held_out"], prefix = len(arrays["held_out"]), f"member_{len(self._members)}/"
        weights = {n: v for n, v in self._earlier.weights.items() if not n.startswith(prefix)}
        weights |= {prefix + name: values.astype(np.float32) for name, values in arrays.items()}
        members = [*self._members, _spec(choices)]
        return EarlierTask(self._earlier.name, description, members, weights)

    def _weighted(self, sums: Sums) -> TextDescription:
        description = self._description
        if not description["class_weights"] or description["form"] == "choice":
            return description
        sizes: Any = dict(zip(description["classes"], sums.sizes.tolist(), strict=True))
        weights = class_weights(description["weighting"], Target.of(description), sizes)
        return {**description, "class_weights": weights}

    def _answers(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Returns the searched members' probabilities or scores."""
        self._searched = task = self._searched or self._restored(self.stored(None))
        outputs = task.preprocessor.outputs(task, task.examples[split], rows)
        if not (target := task.objective.target).classes:
            return outputs
        return solver.probabilities(outputs, target.is_multi_label)

    def _restored(self, model: EarlierTask) -> Task:
        task = self._task.with_members(model.members)
        for name, variable in task.own_variables.items():
            variable.assign(model.weights[name])
        return task


def _first_sums(
    task: Task, source: str, samples: Mapping[str, tuple[np.ndarray, np.ndarray]], searched: float
) -> Sums:
    head = _head(task, source)
    scales = head.scales_for(next(_batches(task, "train", samples["train"][0], head))[1])
    head = _head(task, source, scales)
    sums = Sums.empty(head.width, head.outputs, float(searched), scales)
    for split, (rows, weights) in samples.items():
        weight_of = dict(zip(rows, weights, strict=True))
        for own, tokens in _batches(task, split, rows[weights > 0], head):
            own_weights = np.array([weight_of[row] for row in own])
            sums = sums.plus(*_flat(head, tokens, task.targets[split].unweighted(own), own_weights))
    return sums


def _sample(task: Task, split: str, reads_encoder: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns rows, and weights with which each class keeps its size. Heads have encoded them."""
    data, most = task.data, _MOST_ROWS
    if reads_encoder:
        tokens = task.description["backbone"]["mean_tokens"] * texts_read(task.description)
        most = min(most, int(_MOST_TOKENS / tokens))
    examples, weights = data.splits[split], _weights(task, split)
    if len(examples) <= most:
        return np.arange(len(examples)), weights
    order, stratum = shuffled(task.size(split)), data.target.strata(examples)
    by_class = collections.defaultdict(list)
    for rank, row in enumerate(order[order < len(examples)]):
        by_class[stratum(examples[row].label)].append((rank, row))
    scaled = np.zeros(len(examples))
    for own in by_class.values():
        kept = [row for at, (rank, row) in enumerate(own) if rank < most or at < _FEWEST_OF_A_CLASS]
        scaled[kept] = weights[kept] * len(own) / len(kept)
    return np.flatnonzero(scaled), scaled[scaled > 0]


def _weights(task: Task, split: str) -> np.ndarray:
    return task.targets[split].given_weights


def _batches(
    task: Task, split: str, rows: np.ndarray, head: AddedHead
) -> Iterator[tuple[np.ndarray, Tokens]]:
    examples = task.examples[split]
    if head.source == ENCODER:
        examples.encode(rows)
    texts = (examples.texts[row] for row in rows)
    for batch in even_batches(rows, texts, _ROWS_A_CALL) if len(rows) else ():
        yield batch, examples.inputs(tf.constant(batch))


def _flat(
    head: AddedHead, tokens: Tokens, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns features, targets and weights. Each alternative of a choice is a row of its own."""
    features = by_example(head.features(tokens).numpy(), head.description["texts"])
    repeated = np.repeat(weights, len(features) // len(weights))
    return features, targets.reshape(len(features), -1), repeated


def _solution(sums: Sums, description: TextDescription, is_searched: np.ndarray) -> Solution:
    if description["form"] == "choice" or not description["classes"]:
        return sums.of_one_output(len(description["classes"]))
    if "separator" in description:
        return sums.of_label_sets(is_searched)
    return sums.of_classes(is_searched, description["class_weights"])


def _head(task: Task, source: str, scales: np.ndarray | None = None) -> AddedHead:
    context = Context(task.preprocessor, task.objective, None)
    head = AddedHead(_spec({"features": source}), context, 0)
    if source == ENCODER and scales is not None:
        head.variables["scales"].assign(scales)
    return head


def _spec(choices: Choices) -> MemberSpec:
    return {"cell": ADDED.name, "choices": choices, "weight": 1.0}


def _source_of(sums: Sums) -> str:
    return ENCODER if sums.scales.size else WORDS


def _has_head(earlier: EarlierTask) -> bool:
    return earlier.members[-1]["cell"] == ADDED.name


def _membership(earlier: EarlierTask) -> np.ndarray:
    """Returns which of the model's classes each of the searched members' outputs belongs to."""
    if _has_head(earlier):
        return earlier.weights[f"member_{len(earlier.members) - 1}/membership"]
    description = cast(TextDescription, earlier.description)
    return classes.moves(description, description)
