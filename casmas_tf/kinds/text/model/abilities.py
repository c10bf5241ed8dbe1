"""What a member of a text model may offer beside its outputs. A member needs none of it."""

import abc

import numpy as np
import tensorflow as tf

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

    @abc.abstractmethod
    def unlearning(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns what turns its outputs for these validation rows into the `held_out` ones."""
