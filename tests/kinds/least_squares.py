"""A whole sort of member, defined outside the package and fitted in NumPy.

It works for any kind whose inputs are vectors and whose objective takes one number for each.
"""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.member_types import MemberType
from casmas_tf.models.member import Member


class LeastSquares(Member):
    def __init__(self, spec, context, seed):
        super().__init__(spec, context, seed)
        self.variables["kernel"] = tf.Variable(tf.zeros([context.preprocessor.width, 1]))

    def __call__(self, inputs, seed=None):
        return inputs @ self.variables["kernel"]

    def fit(self, task):
        inputs, targets = task.batch("train", np.arange(task.size("train")))
        self.variables["kernel"].assign(np.linalg.lstsq(inputs, targets, rcond=None)[0])
        return [{"validation_loss": task.validation.loss(task.validation_outputs())[0]}]


LEAST_SQUARES = MemberType("least_squares", "least-squares fit", member=LeastSquares)
