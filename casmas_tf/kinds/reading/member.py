"""What the members of a reader have in common."""

from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf

from casmas_tf.kinds.reading import space
from casmas_tf.models.member import Context, History, Member, Network
from casmas_tf.models.task import Task
from casmas_tf.search.racing import LINEAR_RATE, fit_by_adam
from casmas_tf.spaces.model_spec import MemberSpec, with_choices
from casmas_tf.spaces.search_space import Value

_FINE_TUNING_RATE = 0.001


class ReadingMember(Member):
    """A member whose weights are named tables and dense layers.

    With the choice "reads", it starts from the weights of an earlier task's member.

    Attributes:
        usual: The choices that it takes where its spec has none.
        table_choice: The choice that gives the rows of its only table that can shrink.
    """

    usual: ClassVar[Mapping[str, Value]]
    table_choice = "most_features"

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._choices = {**self.usual, **self.choices}

    def start(self, task: Task) -> None:
        if task.earlier and "read_member" in self.choices:
            task.earlier.start(self)

    def fit(self, task: Task) -> History:
        return fit_by_adam(task)

    @property
    def rate_scales(self) -> dict[str, float]:
        """A member that starts from an earlier task learns slowly, so as not to unlearn it."""
        if "reads" not in self.choices:
            return {}
        rate = float(self.choices.get("learning_rate", LINEAR_RATE))
        return dict.fromkeys(self.stored_variables, _FINE_TUNING_RATE / rate)

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        if "reads" in spec["choices"]:  # It has the shapes of the earlier weights.
            return super().within(task, spec, max_weights)

        def with_rows(rows: int) -> MemberSpec:
            return with_choices(spec, **{cls.table_choice: rows})

        def weights(rows: int) -> int:
            return task.with_members([with_rows(rows)]).weight_count

        most = int({**cls.usual, **spec["choices"]}[cls.table_choice])
        if weights(most) <= max_weights:
            return with_rows(most)
        if (least := weights(space.FEWEST_ROWS)) > max_weights:
            return None
        a_row = weights(space.FEWEST_ROWS + 1) - least
        return with_rows(space.FEWEST_ROWS + (max_weights - least) // a_row)

    def rows(self, name: str, keys: tf.Tensor) -> tf.Tensor:
        """Looks hashes up in a table."""
        return tf.gather(self.variables[name], keys % self.variables[name].shape[0])


class ReadingNetwork(ReadingMember, Network):
    table_choice = "vectors"

    @property
    def stored_variables(self) -> dict[str, tf.Variable]:
        """The encoder's come first. Another order would round the gradient's norm differently."""
        return ({} if self.shared else self.encoder.variables) | self.variables
