"""The earlier task whose weights a new task builds on."""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from casmas_tf.cells.choice import linear_member, member_type
from casmas_tf.cells.member_types import LINEAR_MODEL, NETWORK
from casmas_tf.kinds.text.batching import shuffled
from casmas_tf.kinds.text.description import (
    TextDescription,
    Vocabularies,
    member_classes,
    output_names,
)
from casmas_tf.kinds.text.ensemble.network import reads_table
from casmas_tf.kinds.text.ensemble.space import STATES
from casmas_tf.kinds.text.linear import continuing, fitting
from casmas_tf.kinds.text.linear.blocks import ReadingPath
from casmas_tf.kinds.text.linear.member import examples_of, path_of
from casmas_tf.kinds.text.linear.model import LinearPath
from casmas_tf.models.member import Member
from casmas_tf.models.parts import EarlierTask
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_COMPARED_ROWS = 2000  # Earlier tasks are tried on so many training rows.
_FINE_TUNING_RATE = 0.5
# A lone task does best with a weak penalty, and so has many noisy weights. They are shrunk by this
# share if the new task has as many rows to correct them with, and by less if it has fewer.
_DOUBT_OF_A_ROOT = 0.6
_OF_BLOCKS = re.compile(r"member_\d+/(kernel|root/kernel|block_\d+/values)")
_OF_ONE_TRAINING = ("trial", "epochs", "epoch_steps", "examples", "held_out", "crossed")


@dataclasses.dataclass(frozen=True)
class Parent:
    """An earlier task with its linear `path`. `OutputMap` explains `matrix` and `gain`."""

    task: EarlierTask
    path: LinearPath | ReadingPath
    matrix: np.ndarray
    gain: float = 1.0

    @classmethod
    def by_name(cls, task: EarlierTask, description: TextDescription) -> "Parent":
        """Each class of the new task starts from the earlier class of the same name."""
        theirs = cast(TextDescription, task.description)
        place, outputs = _linear_places(task)[0], output_names(theirs)
        path = path_of(theirs, task.members[place]["choices"])
        for name, variable in path.variables.items():
            variable.assign(task.weights[f"member_{place}/{name}"])
        matrix = np.array(outputs)[:, None] == np.array(output_names(description))
        if len(set(outputs)) < len(outputs):  # Under --nomerge_labels, the spelling counts.
            matrix &= np.array(member_classes(theirs))[:, None] == np.array(description["classes"])
        return cls(task, path, matrix.astype(float))

    @property
    def description(self) -> TextDescription:
        return cast(TextDescription, self.task.description)

    def networks(self, description: TextDescription) -> list[MemberSpec]:
        """Returns the networks that a task so described can adapt. They share one vocabulary."""
        usable = [
            (place, member)
            for place, member in enumerate(self.task.members)
            if member["weight"] and self._fits(member, description)
        ]
        found: list[MemberSpec] = []
        for place, member in usable:
            choices = {k: v for k, v in member["choices"].items() if k not in _OF_ONE_TRAINING}
            if ("reads" in choices) != ("reads" in usable[0][1]["choices"]):
                continue
            if "reads" not in choices:
                choices["learning_rate"] = _FINE_TUNING_RATE * float(choices["learning_rate"])
            choices |= {"reads": self.task.name, "read_member": place}
            found.append({"cell": member["cell"], "choices": choices, "weight": 1.0})
        return found

    def vocabulary(self, network: MemberSpec) -> Vocabularies:
        """Returns the vocabulary of the frozen vectors that one of `networks` reads."""
        theirs = self.description
        if "reads" in self.task.members[int(network["choices"]["read_member"])]["choices"]:
            return theirs["earlier_vocabulary"]
        return {"words": theirs.get("words", []), "subwords": theirs.get("subwords", [])}

    def start(self, member: Member) -> None:
        """Gives a member the weights of the one that it reads. Its columns start afresh."""
        for name, values in self.task.weights_for(member).items():
            if (variable := member.variables.get(name)) is not None and not name.startswith(
                "column_"
            ):
                variable.assign(values @ self.matrix if name.startswith("head_") else values)

    def fit(
        self,
        block: continuing.NewBlock,
        train: fitting.Examples,
        validation: fitting.Examples,
        fit: Callable[[LinearPath, fitting.Examples, fitting.Examples], list[fitting.Fit]],
    ) -> tuple[ReadingPath, list[fitting.Fit]]:
        """Fits `block` to what the earlier weights get wrong, and returns the new task's path."""
        matrix = self.matrix
        if isinstance(self.path, LinearPath):
            rows = len(train.targets)
            share = min(rows / self.description.get("training_examples", rows), 1)
            matrix = matrix * (1 - _DOUBT_OF_A_ROOT * share)
        start = continuing.inherited(self.path, matrix, block.columns)
        if isinstance(self.path, ReadingPath):
            # A path must not be changed once it has been called, so this calls a copy.
            even = continuing.inherited(self.path, matrix, block.columns)
            start.own["emphasis"].assign(continuing.best_emphasis(even, train))
        train, validation = (
            one._replace(offsets=continuing.outputs_of(start, one).reshape(one.targets.shape))
            for one in (train, validation)
        )
        block.set_room(start, train)
        fits = fit(block, train, validation)
        return block.as_path(is_softmax=not train.independent), fits

    def _fits(self, member: MemberSpec, description: TextDescription) -> bool:
        same = ["encoder", "form"]
        same += ["token_table", "table_subwords"] if reads_table(member) else []
        is_alike = all(description.get(key) == self.description.get(key) for key in same)
        is_network = member_type(member["cell"]) is NETWORK
        has_vectors = (
            "shared" not in member["choices"] and member["choices"].get("tokens") != STATES
        )
        return is_network and is_alike and has_vectors


def building_on(task: Task, earlier: Sequence[EarlierTask]) -> tuple[Task, list[MemberSpec]]:
    """Implements `ModelParts.building_on`. It leaves a `Parent` as the task's `earlier`."""
    description, parent = task.description, _best_parent(task, earlier)
    if parent is None:
        return task, []
    task, networks = copy.copy(task), parent.networks(description)
    task.earlier = parent
    if networks:
        rare_words = description["rare_words"] or parent.description["rare_words"]
        task.objective = task.objective.with_fields(
            {"earlier_vocabulary": parent.vocabulary(networks[0]), "rare_words": rare_words}
        )
        task.preprocessor = task.preprocessor.with_vocabularies_of(task.description)
    linear = with_choices(linear_member(), reads=parent.task.name, explained=round(parent.gain, 3))
    tuned = parent.task.tuned_member(description)
    return task.with_members(task.specs), [linear, *networks, *filter(None, [tuned])]


def _best_parent(task: Task, earlier: Sequence[EarlierTask]) -> Parent | None:
    """Returns the earlier task whose answers say most about a sample of the new labels."""
    readable = [other for other in earlier if _is_readable(other, task.description)]
    if not readable:
        return None
    examples = examples_of(task, "train", shuffled(task.size("train"))[:_COMPARED_ROWS])
    related = list[Parent]()
    for other in _ends_of_lines(readable):
        parent = Parent.by_name(other, task.description)
        alone = continuing.inherited(parent.path, np.eye(parent.path.outputs), columns=0)
        outputs = continuing.outputs_of(alone, examples)
        if mapping := continuing.find_mapping(outputs, parent.matrix, examples):
            related.append(dataclasses.replace(parent, **mapping._asdict()))
    return max(related, key=lambda parent: parent.gain, default=None)


def _is_readable(task: EarlierTask, description: TextDescription) -> bool:
    theirs = cast(TextDescription, task.description)
    return (
        theirs["kind"] == description["kind"]
        and bool(_linear_places(task))
        and theirs["form"] == description["form"]
        and "pictures" not in {*theirs, *description}
        # Later tokenizers differ only in spellings that are rare.
        and (theirs["tokenizer"] == 1) == (description["tokenizer"] == 1)
    )


def _ends_of_lines(tasks: Sequence[EarlierTask]) -> Iterator[EarlierTask]:
    """Leaves out each task that a later task reads, since the later one knows all that it knows."""
    blocks = [  # Equal weights are stored once, and so are the same array.
        {id(values) for name, values in task.weights.items() if _OF_BLOCKS.fullmatch(name)}
        for task in tasks
    ]
    return (
        task for task, own in zip(tasks, blocks, strict=True) if not any(own < b for b in blocks)
    )


def _linear_places(task: EarlierTask) -> list[int]:
    types = (member_type(member["cell"]) for member in task.members)
    return [place for place, sort in enumerate(types) if sort is LINEAR_MODEL]
