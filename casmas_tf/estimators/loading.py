"""`load`."""

import os
from typing import Any

from casmas_tf.estimators import seq2seq, tagger, text
from casmas_tf.estimators.estimator import Estimator
from casmas_tf.estimators.held_model import HeldModel, saved_task
from casmas_tf.estimators.quiet import quiet_tensorflow
from casmas_tf.files import absolute
from casmas_tf.kinds.registry import kind_named
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.settings import ModelChoice

_BY_KIND: dict[str, type[Estimator]] = {tagger.KIND: tagger.Tagger, seq2seq.KIND: seq2seq.Seq2Seq}


def load(model: str | os.PathLike[str], *, task: str = "", zoo: str = "") -> Any:
    """Opens a saved estimator, a run, an export or a zoo entry.

    Args:
        task: Which of the run's tasks to use, if it has several.
        zoo: The folder of your own zoo, as in `--zoo`.

    Returns:
        A fitted `TextClassifier`, `TextRegressor`, `Tagger` or `Seq2Seq`. For any other kind of
        task, an object whose `predict` takes a list of rows and returns a dictionary for each.

    Raises:
        UserError: There is no such model, or it is a cell alone.
    """
    choice = ModelChoice(model=os.fspath(model), task=task, zoo=zoo)
    export = find_model(choice, saved_task(absolute(model)))
    kind = kind_named(export.card["kind"])
    trained = kind.trained_model(export)
    with quiet_tensorflow():  # Starting it takes seconds, which a first use should not wait for.
        if kind.name not in (*_BY_KIND, text.KIND):
            _ = export.loaded
            return trained
    if kind.name in _BY_KIND:
        return _BY_KIND[kind.name].holding(HeldModel.read(export))
    estimator_type = text.TextClassifier if trained.description["classes"] else text.TextRegressor
    return estimator_type.holding(HeldModel.read(export))
