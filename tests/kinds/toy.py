"""A whole kind of task, defined outside the package: predict a number from a series of numbers.

A task is a `.series` file. Each line has four inputs and then the target.
"""

import dataclasses
import hashlib

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.space import model_space
from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.kind import Kind, scores_record
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.kinds.wording import Wording
from casmas_tf.metrics import bootstrap
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.models.member import Network
from casmas_tf.models.objective import Objective
from casmas_tf.models.parts import ModelParts
from casmas_tf.models.preprocessor import Examples, Preprocessor
from tests.kinds.least_squares import LeastSquares

STEPS = 4
ERROR = Metric("error", "mean error", higher_is_better=False, scale=1, bounds=(0, 10), digits=3)


def evaluation(predicted, rows):
    errors = np.abs(np.ravel(predicted) - rows[:, -1]).astype(float)
    interval = bootstrap.mean_score(errors[None], samples=1000).interval
    return Evaluation({"error": errors.mean()}, {"error": interval}, {"error": errors.tolist()})


def gatherer(values):
    return lambda indices: tf.gather(values, indices)


@dataclasses.dataclass(frozen=True)
class SeriesData(Dataset):
    kind = "series"

    source: Source
    splits: dict
    origins: dict
    fingerprint: str


class Series(Preprocessor):
    width = STEPS

    def prepare(self, data):
        splits = data.splits.items()
        return {name: Examples(len(rows), gatherer(rows[:, :STEPS])) for name, rows in splits}


class AbsoluteError(Objective):
    metric = ERROR

    def targets(self, data):
        return {name: gatherer(rows[:, STEPS:]) for name, rows in data.splits.items()}

    def loss(self, outputs, batch):
        return tf.reduce_mean(tf.abs(outputs - batch.targets))

    reward = loss

    def evaluate(self, task, split):
        return evaluation(task.outputs(split, range(task.size(split))), task.data.splits[split])

    def servable(self, model):
        members = [member.extract() for member in model.used]
        serve = signature(series=tf.TensorSpec([None, STEPS]))(
            lambda series: {"value": self.combine(members, series)[:, 0]}
        )
        return Servable({"serving_default": serve}, [v for one in members for v in one.weights])


class SeriesNetwork(Network):
    def __init__(self, spec, context, seed):
        super().__init__(spec, context, seed)
        self.encoder = self.new_encoder(input_size=1)
        self.variables["head"] = tf.Variable(tf.zeros([self.encoder.output_size, 1]))
        self.axes["head"] = (Role.READS, Role.FIXED)

    def bind(self, inputs, seed=None):
        lengths, head = tf.fill(tf.shape(inputs)[:1], STEPS), self.variables["head"]
        states = self.encoder.bind(tf.reshape(inputs, [-1, 1]), lengths)
        return lambda: tf.reduce_sum(tf.reshape(states() @ head, [-1, STEPS, 1]), axis=1)


class Forecaster(TrainedModel):
    def answers(self, questions):
        series = np.array(questions, np.float32)[:, :STEPS]
        values = self.export.loaded.signatures["serving_default"](series=series)["value"]
        return [{"value": value} for value in values.numpy().tolist()]

    def answer_input(self, settings):
        return self.answers(np.loadtxt(settings.input))

    def evaluate(self, source, settings):
        data = SeriesKind().load(source, settings, None)
        values = [answer["value"] for answer in self.answers(data.splits["test"])]
        test = SeriesKind().test_scores(data, evaluation(values, data.splits["test"]))
        return {"examples": data.sizes, "origins": data.origins, "selected_on_test": False, **test}


class SeriesKind(Kind, SearchesModels):
    name, metrics, trained_type = SeriesData.kind, {"error": ERROR}, Forecaster
    wording = Wording(examples="series of numbers", model="forecaster")

    def recognises(self, source, settings):
        return source.path is not None and source.path.suffix == ".series"

    def load(self, source, settings, like):
        rows = np.loadtxt(source.path, np.float32)
        splits = dict(zip(("train", "validation", "test"), np.split(rows, [300, 350]), strict=True))
        origins = dict.fromkeys(splits, source.path.name)
        return SeriesData(source, splits, origins, hashlib.sha256(rows.tobytes()).hexdigest())

    def model_parts(self):
        members = {"network": SeriesNetwork, "linear": LeastSquares}
        return ModelParts(Series.for_model, AbsoluteError, members)

    def model_space(self, tasks, settings):
        options = {"nodes": (1, 2), "units": (4, 8), "learning_rate": (0.02, 0.05)}
        return model_space(options, {"batch_size": 32}, settings)

    def test_scores(self, data, test):
        return scores_record("error", test, "0", evaluation(0, data.splits["test"]).scores)
