"""Searches slices of the pretrained encoder as the paper searches cells, on shared weights."""

import functools
import itertools
import logging
import math
import statistics
import time
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from casmas_tf import interrupts
from casmas_tf.backbone.record import Slice
from casmas_tf.backbone.shared_layers import SharedLayers, to_slice
from casmas_tf.models.task import Task
from casmas_tf.planning.fine_tuning import without_adversary
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.running.model_search.members import epoch_steps
from casmas_tf.running.model_search.slice_limits import SliceLimits
from casmas_tf.running.model_search.slice_space import SliceSpace
from casmas_tf.running.model_search.trials import Trials
from casmas_tf.search.enas import build_strategy
from casmas_tf.search.rewards import MultiTaskReward, TaskReward
from casmas_tf.search.turns import TaskTurns
from casmas_tf.seeds import derive_seed
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.settings.search import CellSearchSettings
from casmas_tf.spaces.model_spec import MemberSpec, with_choices
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import step_seed, weight_step

_SEARCH_SHARE, _FINE_TUNINGS = 1 / 3, 2
_FEWEST_STEPS, _ROUNDS, _TRACING_WORK = 24, 3, 8.0
# For each step of the shared weights, the strategy and the final ranking score so many batches.
_STRATEGY_BATCHES, _RANKING_BATCHES = 1.0, 0.6
_STEP_COST = 2.6  # With those batches, in steps of a plain fine-tuning.
_SLICES_AN_UPDATE, _FINALISTS, _POPULATION = 6, 8, 12
_CONTROLLER_RATE, _ENTROPY_WEIGHT = 0.005, 0.02  # There are only some dozens of updates.
_COST_EXPONENT = 0.07  # MnasNet's (Tan et al. 2019). Twice the latency must pay 5% of the loss.

_NUMBER = tf.TensorSpec([], tf.int64)

_log = logging.getLogger(__name__)


def within_limits(
    tasks: Sequence[Task],
    trials: Trials,
    recipe: MemberSpec,
    settings: ModelSearchSettings,
    seconds: float,
    work_a_second: float,
) -> list[MemberSpec]:
    """Returns the whole encoder's `recipe` if it fits, or else those of the best slices.

    Args:
        seconds: The time for this search and for the fine-tuning that follows it.
    """
    if not settings.max_latency_ms and not settings.max_weights:
        return [recipe]
    began, limits = time.monotonic(), SliceLimits(tasks, trials, recipe, settings)
    if not limits.fits(limits.smallest):
        _log.info("No slice of the pretrained encoder fits the limits beside the linear path.")
        return []
    if limits.fits(limits.whole):
        return [recipe]
    space, recipe = SliceSpace(limits), without_adversary(recipe)
    seconds = _SEARCH_SHARE * seconds - (time.monotonic() - began)
    # With enough time the search costs as much as one fine-tuning, and two of those follow it.
    most = int(recipe["choices"]["epochs"]) * max(epoch_steps(task, recipe) for task in tasks)
    affordable = (seconds * work_a_second - _TRACING_WORK) / _step_work(tasks, recipe, space)
    steps, count = (
        int(min(most, affordable) / _STEP_COST),
        _FINE_TUNINGS if affordable >= most else 1,
    )
    ranked, how = [space.usual], "without a search"
    if steps >= _FEWEST_STEPS:
        deadline = time.monotonic() + seconds
        with on_its_own():
            search = SliceSearch(tasks, trials.shares, space, recipe, settings, steps)
            ranked = search.run(deadline)
        how = f"by {settings.strategy}, in {search.steps_done} steps of shared weights"
    fitting = itertools.islice(filter(None, map(limits.checked, ranked[: count + 1])), count)
    found = list(dict.fromkeys(fitting)) or [limits.smallest]
    _log.info(
        "The whole encoder exceeds the limits. Chose %s (%s, %.0f s).",
        ", and ".join(map(_in_words, found)),
        how,
        time.monotonic() - began,
    )
    return [with_choices(recipe, **part.choices) for part in found]


def _step_work(tasks: Sequence[Task], recipe: MemberSpec, space: SliceSpace) -> float:
    """Estimates the work of one step of a usual slice on each task."""
    members = [with_choices(recipe, **part.choices) for part in space.shapes]
    return int(recipe["choices"]["batch_size"]) * statistics.fmean(
        sum(task.seconds_an_example(member) for task in tasks) for member in members
    )


def _in_words(part: Slice) -> str:
    """
    >>> _in_words(Slice(1, (1, 4), 8, 256))
    'layers 1 4 with 8 heads and 256 units above 1 frozen'
    """
    words = f"layers {part.choices['layers']} with {part.heads} heads and {part.feed_forward} units"
    return f"{words} above {part.frozen_layers} frozen" if part.frozen_layers else words


class SliceSearch:
    """In each round the shared weights learn from sampled slices, and then the strategy learns.

    Several tasks take turns on the same weights, each with its own head.

    Args:
        shares: How much each task counts.
        steps: How many steps the shared weights take on each task.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        shares: Sequence[float],
        space: SliceSpace,
        recipe: MemberSpec,
        settings: ModelSearchSettings,
        steps: int,
    ) -> None:
        self._space, self._steps, self._turns = space, steps, len(tasks)
        self._seed = seed = derive_seed(settings.seed, "slices")
        member = with_choices(recipe, **space.usual.choices)
        tasks = [task.with_members([member], seed) for task in tasks]
        most_frozen = max(part.frozen_layers for part in space.shapes)
        self.shared = SharedLayers(tasks[0].members[0].sample(tasks[0]), most_frozen)
        for task in tasks:
            task.members[0].share(self.shared)

        size, precision = int(recipe["choices"]["batch_size"]), settings.precision
        rewards = [
            TaskReward(one, batch_size=size, seed=seed, precision=precision) for one in tasks
        ]
        of_tasks = MultiTaskReward(rewards, task_weights=shares)

        def reward(picks: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
            costs = _COST_EXPONENT * tf.math.log(space.loads(picks) + 1e-9)
            return of_tasks(space.architectures(picks), number) - costs

        signature = [tf.TensorSpec([None, len(space.choices.sizes)], "int32"), _NUMBER]
        self._reward = tf.function(reward, input_signature=signature, autograph=False)
        self.strategy = build_strategy(space.choices, _of_strategy(settings), self._reward, seed)

        optimizer = SparseAdam(
            self.shared.variables | {n: v for one in tasks for n, v in one.variables.items()},
            learning_rate=float(recipe["choices"]["learning_rate"]),
            gradient_norm=settings.gradient_norm,
            rate_scales={n: scale for one in tasks for n, scale in one.rate_scales.items()},
        )
        by_task = {
            task.name: weight_step(
                task,
                optimizer,
                functools.partial(self._fresh_slice, turn=turn),
                batch_size=size,
                seed=seed,
                precision=precision,
                annealed_steps=steps,
            )
            for turn, task in enumerate(tasks)
        }
        step = TaskTurns(by_task, of_tasks).weight_step
        phases = [Phase("weights", steps // _ROUNDS * len(tasks), step)]
        if self.strategy.step:
            updates = math.ceil(_STRATEGY_BATCHES * steps / _SLICES_AN_UPDATE / _ROUNDS)
            phases.append(Phase("controller", updates, self.strategy.step))
        self._loop = Loop(phases, epochs=_ROUNDS)

    @property
    def steps_done(self) -> int:
        """The steps that the shared weights have taken on each task."""
        loop = self._loop
        rounds, rest = divmod(loop.position, loop.epoch_steps)
        return (rounds * loop.phases[0].steps + min(rest, loop.phases[0].steps)) // self._turns

    def run(self, deadline: float = math.inf) -> list[Slice]:
        """Returns the finalists, best first. Training ends early at that `time.monotonic()`."""

        def watch(batch: int, logs: object) -> None:
            _stop_if_interrupted()
            self._loop.stop_training = time.monotonic() > deadline

        self._loop.run([keras.callbacks.LambdaCallback(on_train_batch_end=watch)])
        return self._ranked()

    def _ranked(self) -> list[Slice]:
        """Scores the finalists on the same batches, and drops the worse half after each turn.

        A strategy that does not learn has more finalists, for the batches that it has not used.
        """
        share = _RANKING_BATCHES + (0 if self.strategy.step else _STRATEGY_BATCHES)
        count = round(_FINALISTS * share / _RANKING_BATCHES)
        drawn = self.strategy.finalists(step_seed(self._seed, "derive", 0), count=4 * count)
        # Mutants stand in if the strategy has settled on too few slices.
        drawn = tf.concat(
            [drawn, self.strategy.mutate(drawn, step_seed(self._seed, "mutants", 0))], 0
        )
        slices = list(map(to_slice, self._space.architectures(drawn).numpy()))
        places = [slices.index(part) for part in dict.fromkeys(slices)][:count]
        turns = math.ceil(math.log2(len(places) / _FINE_TUNINGS)) if len(places) > 2 else 1
        sums, left, number = np.zeros(len(slices)), len(places), self._steps
        for _ in range(turns):
            for _ in range(math.ceil(share * self.steps_done / turns / left)):
                _stop_if_interrupted()
                number += 1
                sums[places[:left]] += self._reward(tf.gather(drawn, places[:left]), number).numpy()
            order = np.argsort(-sums[places[:left]], kind="stable")
            places[:left], left = [places[at] for at in order], math.ceil(left / 2)
        return [slices[place] for place in places]

    def _fresh_slice(self, number: tf.Tensor, turn: int) -> tf.Tensor:
        seed = step_seed(self._seed, "slice", number * self._turns + turn)
        return self._space.architectures(self.strategy.sample(seed, count=1))[0]


def _of_strategy(settings: ModelSearchSettings) -> CellSearchSettings:
    """The flags of a cell search are meant for thousands of updates, so they do not apply."""
    return CellSearchSettings(
        strategy=settings.strategy,
        controller_device=settings.controller_device,
        cells_per_update=_SLICES_AN_UPDATE,
        controller_learning_rate=_CONTROLLER_RATE,
        entropy_weight=_ENTROPY_WEIGHT,
        population=_POPULATION,
    )


def _stop_if_interrupted() -> None:
    """The search has no checkpoint to wait for. A resumed run begins it again."""
    if signal := interrupts.pending():
        raise interrupts.Interrupted(signal)
