"""The linear path as a member of a text model. `--cell=linear` is an ensemble of it alone."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.text.batching import even_batches, shuffled
from casmas_tf.kinds.text.description import TextDescription, output_names
from casmas_tf.kinds.text.linear import costs, fitting
from casmas_tf.kinds.text.linear.blocks import ReadingPath
from casmas_tf.kinds.text.linear.continuing import NewBlock
from casmas_tf.kinds.text.linear.model import LinearPath, Texts, texts_of
from casmas_tf.kinds.text.model.abilities import EncodesTexts, LearnsValidation
from casmas_tf.kinds.text.model.columns import ColumnFeatures
from casmas_tf.kinds.text.model.validation import validation_of
from casmas_tf.models.member import Context, History
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import Choices, MemberSpec, with_choices

_ROWS_A_CALL = 2000
_COUNTED_BATCHES = 25  # The features are chosen on so many batches.


class LinearMember(EncodesTexts, LearnsValidation):
    """If the validation split is a slice of the training file, an exact fit ends by learning it."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._texts = self.description["texts"]
        self.use(path_of(self.description, self.choices))
        self.make_held_out()

    def use(self, path: LinearPath | ReadingPath) -> None:
        self.path, self.variables = path, path.variables

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor:
        rows = self.path(texts_of(tokens.values, self._texts, tokens.columns))
        return tf.concat(tf.split(rows, max(self._texts - 1, 1)), axis=1)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        """Returns each text's outputs. In a model of pairs, it follows an empty first text."""
        owners, words, count, *_ = texts_of(tokens.values, 1)
        empty = count if self._texts > 1 else 0
        return self.path(Texts(owners + empty, words, count + empty))

    def fit(self, task: Task) -> History:
        data, sample, in_passes = task.data, task.validation.rows, _needs_passes(task)
        refit = validation_of(task).may_be_learned and not in_passes
        size = task.size("train")
        rows = shuffled(size)[: int(self.choices.get("examples", size))]
        held_out = np.arange(task.size("validation")) if refit else sample
        train = examples_of(task, "train", rows if in_passes else np.sort(rows))
        validation = examples_of(task, "validation", held_out)

        logs, folds = validation_of(task).logs, validation_of(task).folds(len(rows), len(held_out))

        def solve(
            path: LinearPath, train: fitting.Examples, validation: fitting.Examples
        ) -> list[fitting.Fit]:
            exactly = functools.partial(fitting.fit_exactly, refit=refit, folds=folds)
            solver = fitting.fit_in_passes if in_passes else exactly
            return solver(path, train, validation, lambda outputs: logs(outputs)["validation_loss"])

        unaltered = np.sort(rows[rows < data.own_rows])
        original = train if len(unaltered) == len(rows) else examples_of(task, "train", unaltered)
        counted = [*original.batches[:_COUNTED_BATCHES], *(validation.batches if refit else ())]
        most = int(self.choices.get("most_features", costs.linear_features(self.path.outputs)))
        shape: dict[str, Any] = {"is_pair": self._texts > 1, "outputs": self.path.outputs}
        if task.earlier and "reads" in self.choices:
            block = NewBlock.for_texts(counted, **shape, most=most)
            path, fits = task.earlier.fit(block, train, validation, solve)
            self.choose(**path.choices)
        else:
            path = LinearPath.for_texts(counted, **shape, most=most)
            fits = solve(path, train, validation)
            self.choose(features=path.size)
        self.use(path)
        self.keep_held_out(task, fits[-1].validation_outputs if refit else None)
        return [{**fit.setting, **logs(fit.validation_outputs)} for fit in fits]

    @property
    def common_variables(self) -> dict[str, tf.Variable]:
        return self.held_out_variables

    @property
    def fitted_variables(self) -> dict[str, tf.Variable]:
        return self.variables | self.common_variables

    @property
    def weights(self) -> list[tf.Variable]:
        return self.path.weights

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        return costs.linear_seconds(task.description, in_passes=_needs_passes(task))

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        outputs, columns = len(output_names(task.description)), task.preprocessor.columns.names
        most = costs.linear_features(outputs, max_weights - len(columns) * outputs)
        return with_choices(spec, most_features=most) if most >= costs.FEWEST_FEATURES else None


def path_of(description: TextDescription, choices: Choices) -> LinearPath | ReadingPath:
    """Returns a path with the sizes that `choices` give, ready to be given its weights."""
    shape: dict[str, Any] = {
        "is_pair": description["texts"] > 1,
        "outputs": len(output_names(description)),
        "columns": len(ColumnFeatures(description).names),
    }
    if "reads" in choices and "blocks" in choices:  # The sizes are known once it is fitted.
        return ReadingPath.described(choices, **shape)
    return LinearPath(**shape, size=int(choices.get("features", 1)))


def examples_of(task: Task, split: str, rows: np.ndarray) -> fitting.Examples:
    """Returns some of a task's examples as the solvers take them."""
    batches = [
        texts_of(tokens.values, task.description["texts"], tokens.columns)
        for tokens in _batches(task, split, rows)
    ]
    targets, weights = task.targets[split].for_solver(rows)
    return fitting.Examples(batches, targets, weights, task.objective.target.is_multi_label)


def _batches(task: Task, split: str, rows: np.ndarray) -> Iterator[Tokens]:
    examples = task.examples[split]
    for batch in even_batches(rows, (examples.texts[row] for row in rows), _ROWS_A_CALL):
        yield examples.inputs(tf.constant(batch))


def _needs_passes(task: Task) -> bool:
    return costs.needs_passes(task.description, task.size("train"))
