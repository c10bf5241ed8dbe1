"""A whole kind of task, defined outside the package: predict a number from a series of numbers.

A task is a `.series` file. Each line has four inputs and then the target. The metric is the mean
absolute error, so lower is better.
"""

import dataclasses
import hashlib

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.data.sources import Source
from casmas_tf.data.task_data import Description, TaskData, common_fields
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.kind import Kind, scores_record
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.kinds.wording import Wording
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.models.task import Task

STEPS = 4
ERROR = Metric("error", "mean error", higher_is_better=False, scale=1, bounds=(0, 10), digits=3)


def write_series(path, target):
    inputs = np.random.default_rng(0).uniform(-1, 1, [400, STEPS])
    np.savetxt(path, np.column_stack([inputs, target(inputs)]))
    return path


def evaluation(predicted, rows):
    errors = np.abs(predicted - rows[:, -1]).astype(float)
    interval = bootstrap.mean_score(errors[None], samples=1000).interval
    return Evaluation({"error": errors.mean()}, {"error": interval}, {"error": errors.tolist()})


@dataclasses.dataclass(frozen=True)
class SeriesData(TaskData):
    kind = "series"

    source: Source
    splits: dict
    origins: dict
    fingerprint: str


class SeriesTask(Task):
    metric = checkpoint_metric = ERROR

    def __init__(self, description, data, shared, choices):
        super().__init__(description, shared, choices)
        self._data, self._encoder = data, shared.encoder("encoder", input_size=1)
        self._head = tf.Variable(tf.zeros([2 * shared.units, 1]))

    def _predict(self, encoder, series, *architecture):
        lengths = tf.fill(tf.shape(series)[:1], STEPS)
        outputs = encoder(tf.reshape(series, [-1, 1]), lengths, *architecture)
        return tf.reduce_sum(tf.reshape(outputs @ self._head, [-1, STEPS]), axis=1)

    def _error(self, rows, architecture):
        predicted = self._predict(self._encoder, rows[:, :-1], architecture)
        return tf.reduce_mean(tf.abs(predicted - rows[:, -1]))

    def size(self, split):
        return len(self._data.splits[split])

    def batch(self, split, indices):
        return tf.gather(self._data.splits[split], indices)

    def loss(self, batch, architecture, seed):
        return self._error(batch, architecture)

    def reward_fn(self, batch):
        return lambda architecture: self._error(batch, architecture)

    def evaluate(self, split, architecture):
        rows = self._data.splits[split]
        return evaluation(self._predict(self._encoder, rows[:, :-1], architecture).numpy(), rows)

    def servable(self, architecture):
        encoder = self._encoder.extract(architecture)
        serve = signature(series=tf.TensorSpec([None, STEPS]))(
            lambda series: {"value": self._predict(encoder, series)}
        )
        return Servable({"serving_default": serve}, [*encoder.variables.values(), self._head])

    @property
    def own_variables(self):
        return {"head": self._head}

    @property
    def own_axes(self):
        return {"head": (Role.READS, Role.FIXED)}


class Forecaster(TrainedModel):
    keys = ("value",)

    def answers(self, questions):
        series = np.array(questions, np.float32)[:, :STEPS]
        values = self.export.loaded.signatures["serving_default"](series=series)["value"]
        return [{"value": value} for value in values.numpy().tolist()]

    def answer_input(self, settings):
        return self.answers(np.loadtxt(settings.input))

    def evaluate(self, source, settings):
        data = SeriesKind().load(source, settings, None)
        values = np.array([answer["value"] for answer in self.answers(data.splits["test"])])
        test = SeriesKind().test_scores(data, evaluation(values, data.splits["test"]))
        return {"examples": data.sizes, "origins": data.origins, "selected_on_test": False, **test}


class SeriesKind(Kind):
    name = SeriesData.kind
    metrics = {"error": ERROR}  # noqa: RUF012
    wording = Wording(examples="series of numbers", model="forecaster")
    description_type, trained_type = Description, Forecaster

    def recognises(self, source, settings):
        return source.path is not None and source.path.suffix == ".series"

    def load(self, source, settings, like):
        rows = np.loadtxt(source.path, np.float32)
        splits = dict(zip(("train", "validation", "test"), np.split(rows, [300, 350]), strict=True))
        origins = dict.fromkeys(splits, source.path.name)
        return SeriesData(source, splits, origins, hashlib.sha256(rows.tobytes()).hexdigest())

    def describe(self, data, settings):
        return common_fields(data, settings)

    def build_task(self, description, data, shared, choices, seed):
        return SeriesTask(description, data, shared, choices)

    def main_metric(self, data):
        return ERROR

    def test_scores(self, data, test):
        return scores_record("error", test, "0", evaluation(0, data.splits["test"]).scores)

    def example_results(self, data, validation, test):
        fingerprints = dict.fromkeys(("validation", "test"), data.fingerprint)
        columns = {"validation": validation.examples, "test": test.examples}
        return {"fingerprints": fingerprints, **columns}
