"""What a member of a text model may offer beside its outputs. A member needs none of it."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import even_batches
from casmas_tf.kinds.text.description import member_classes
from casmas_tf.models.member import Member
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens


class EncodesTexts(Member):
    """The member can serve an export's signature `encode`."""

    @abc.abstractmethod
    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        """Returns one vector for each text, read without the other texts of an example."""


class LearnsValidation(Member):
    """The member may end its `fit` by learning the validation split too.

    Attributes:
        held_out: Its outputs for that split before it did so, or else no rows. Every score of the
            split uses these.
    """

    held_out: tf.Variable
    rows_a_call = 2000

    @property
    def held_out_width(self) -> int:
        return len(member_classes(self.description)) or 1

    def make_held_out(self) -> None:
        """Makes the variables with the sizes that the choices give."""

        def zeros(rows: Any) -> tf.Variable:
            return tf.Variable(tf.zeros([int(rows), self.held_out_width]), trainable=False)

        self.held_out = zeros(self.choices.get("held_out", 0))
        self.crossed = zeros(self.choices["crossed"]) if self.choices.get("crossed") else None

    def keep_held_out(self, task: Task, outputs: np.ndarray | None) -> None:
        """Keeps the outputs for the rows that were held out and then learned, if there are any."""
        count = 0 if outputs is None else task.size("validation")
        crossed = len(outputs) if outputs is not None and len(outputs) > count else 0
        self.choose(
            held_out=count, **{"crossed": crossed} if crossed or self.crossed is not None else {}
        )
        self.make_held_out()
        if outputs is not None:
            for variable in self.held_out_variables.values():
                variable.assign(outputs[-variable.shape[0] :].astype(np.float32))

    @property
    def held_out_variables(self) -> dict[str, tf.Variable]:
        crossed = {} if self.crossed is None else {"held_out_by_folds": self.crossed}
        return {"held_out": self.held_out, **crossed}

    def unlearning(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns what turns its outputs for these validation rows into the `held_out` ones."""
        examples = task.examples["validation"]
        if self.frozen_depth:
            examples.encode(rows)
        batches = even_batches(rows, (examples.texts[row] for row in rows), self.rows_a_call)
        learned = [self(examples.inputs(tf.constant(batch))) for batch in batches]
        return self.held_out.numpy()[rows] - np.concatenate(learned)


class Amends(LearnsValidation):
    """A model's last member, which changes the others' sum. Its `held_out` is the whole model's."""

    @abc.abstractmethod
    def amended(self, searched: tf.Tensor, own: Any) -> tf.Tensor:
        """Returns the model's outputs, given the other members' weighted sum and its own."""
