"""What a slice of the encoder costs beside the linear path, as a share of the run's limits."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy import optimize

from casmas_tf.backbone.record import Slice
from casmas_tf.backbone.shared_layers import unit_step
from casmas_tf.export.timing import latency_of
from casmas_tf.models.task import Task
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

Request = Callable[[], object]
_Key = TypeVar("_Key")

_LATENCY_SHARE = 0.94  # The rest is left for the noise of later timings.
_ROUNDS, _CHECKS = 3, 3
_WORTH_WIDENING = 0.9


class SliceLimits:
    """Measures a few real models, and predicts the others.

    Weights are a sum over the layers, the heads and the units, and latency nearly is.

    Attributes:
        smallest, whole: The ends of the range of slices.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        trials: Trials,
        recipe: MemberSpec,
        settings: ModelSearchSettings,
    ) -> None:
        self.architecture = tasks[0].description["backbone"]["architecture"]
        self.whole, self._recipe = Slice.whole(self.architecture), recipe
        self.smallest = Slice(0, (0,), 1, unit_step(self.architecture))
        self._max_weights = settings.max_weights
        self._max_ms = _LATENCY_SHARE * settings.max_latency_ms
        # The limits hold for each task, so the longest texts and the largest linear path decide.
        linear = {task.name: trials.trained(trials.linear, task.name) for task in tasks}
        slowest = max(tasks, key=lambda task: task.seconds_an_example(recipe))
        largest = max(tasks, key=lambda task: sum(map(np.size, linear[task.name].weights.values())))
        self._linear = {task: linear[task.name].member for task in (slowest, largest)}
        self._models: dict[tuple[Task, Slice], Task] = {}
        self._requests: dict[tuple[Task, Slice], Request] = {}
        self._measured, self._whole_ms = dict[Slice, np.ndarray](), dict[Task, float]()

    def fits(self, part: Slice) -> bool:
        """Builds the slice's model, and measures it."""
        self._measure([part])
        return bool(self._measured[part].max() <= 1)

    def load(self, part: Slice) -> float:
        """Predicts the slice's share of the room that the tighter limit leaves for layers."""
        fixed, prices = self._prices
        return float((self._sizes(part) @ prices / np.maximum(1 - fixed, 1e-9)).max())

    def filled(self, part: Slice, load: float = 1.0) -> Slice | None:
        """Returns the slice with as many units as that `load` allows, or None if that is none."""
        step = self.smallest.feed_forward
        counts = range(self.whole.feed_forward, 0, -step)
        widths = (part._replace(feed_forward=units) for units in counts)
        return next((one for one in widths if self.load(one) <= load + 1e-9), None)

    def checked(self, part: Slice) -> Slice | None:
        """Returns the slice with the most units that are measured to fit, or None."""
        fixed, _ = self._prices
        fitting, tried = list[Slice](), part
        for _ in range(_CHECKS):
            fitting += [tried] if self.fits(tried) else []
            real = ((self._measured[tried] - fixed) / np.maximum(1 - fixed, 1e-9)).max()
            if _WORTH_WIDENING <= real <= 1:
                break
            load = self.load(tried) / max(real, 0.5)
            tried = self.filled(part, load) or part._replace(
                feed_forward=self.smallest.feed_forward
            )
        return max(fitting, key=lambda one: one.feed_forward, default=None)

    @functools.cached_property
    def _prices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each limit's share without any layer, and that of a layer, of a head and of a unit."""
        thin = self.smallest._replace(layers=self.whole.layers)
        probes = [self.smallest, thin, thin._replace(heads=self.whole.heads), self.whole]
        self._measure(probes)
        sizes = np.array([[1, *self._sizes(part)] for part in probes], float)
        shares = np.array([self._measured[part] for part in probes])
        fitted = np.transpose([optimize.nnls(sizes, column)[0] for column in shares.T])
        return fitted[0], fitted[1:]

    def _sizes(self, part: Slice) -> np.ndarray:
        trained = np.array([1, part.heads, part.feed_forward])
        frozen = np.array([1, self.whole.heads, self.whole.feed_forward])
        return len(part.layers) * trained + part.frozen_layers * frozen

    def _measure(self, parts: Sequence[Slice]) -> None:
        """Finds the share of each limit that the models of these slices take."""
        by_task = []
        for task in self._linear:
            models, shares = [self._model(task, part) for part in parts], []
            if self._max_weights:
                shares.append([model.weight_count / self._max_weights for model in models])
            if self._max_ms:
                shares.append(self._latencies_ms(task, parts) / self._max_ms)
            by_task.append(np.transpose(shares))
        self._measured |= zip(parts, np.max(by_task, axis=0), strict=True)

    def _latencies_ms(self, task: Task, parts: Sequence[Slice]) -> np.ndarray:
        """The whole encoder is timed by turns with them, to tell if the machine is busier now."""
        timed = [*parts, self.whole] if task in self._whole_ms else parts
        for part in timed:
            if (task, part) not in self._requests:
                self._requests[task, part] = request_of(self._model(task, part))
        found = latencies_ms({part: self._requests[task, part] for part in timed})
        calm = 1.0
        if now := found.get(self.whole):
            self._whole_ms[task] = min(now, self._whole_ms.get(task, now))
            calm = self._whole_ms[task] / now
        return calm * np.array([found[part] for part in parts])

    def _model(self, task: Task, part: Slice) -> Task:
        if (task, part) not in self._models:
            member = with_choices(self._recipe, **part.choices)
            self._models[task, part] = task.with_members([self._linear[task], member])
        return self._models[task, part]


def request_of(model: Task) -> Request:
    return model.objective.typical_request(model)


def latencies_ms(requests: Mapping[_Key, Request]) -> dict[_Key, float]:
    """Times the requests by turns. Other work only ever adds time, so the best round counts."""
    rounds = [list(map(latency_of, requests.values())) for _ in range(_ROUNDS)]
    return dict(zip(requests, np.min(rounds, axis=0).tolist(), strict=True))
