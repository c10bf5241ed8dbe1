import itertools
import logging
import math
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.backbone.record import Slice
from casmas_tf.backbone.shared_layers import SharedLayers, to_slice
from casmas_tf.backbone.tuning import TunedLayers
from casmas_tf.cells.choice import linear_member
from casmas_tf.commands.search import run_search
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.model_search import choosing, fine_tuning, slice_limits, slice_search
from casmas_tf.running.model_search.slice_limits import SliceLimits
from casmas_tf.running.model_search.slice_space import SliceSpace
from casmas_tf.running.task_building import searchable_task
from casmas_tf.settings import SearchSettings
from casmas_tf.spaces.model_spec import with_choices
from casmas_tf.training.optimizer import SparseAdam
from tests.backbone.tiny import HEADS, UNITS
from tests.samples import MODEL_SEARCH, write_order_task, write_task

# The linear paths are never fitted, because only their size and their time matter here.
TRIALS = SimpleNamespace(
    linear=0, shares=[], trained=lambda *_: SimpleNamespace(member=linear_member(), weights={})
)
SLICES = [[0, HEADS, UNITS, 1, 1], [0, 1, 5, 1, 0], [1, 3, 8, 0, 1], [0, 2, UNITS, 0, 1]]


@pytest.fixture(scope="module")
def tasks(tiny_encoder, once):
    names = [f"order={once('order', write_order_task)}", f"pets={once('slice_pets', write_task)}"]
    plan = resolve(SearchSettings(tasks=names, run_dir="unused", embeddings=tiny_encoder))
    return [searchable_task(data, plan.settings, {}) for data in plan.datasets]


@pytest.fixture(scope="module")
def sample(tasks):
    return tasks[0].with_members([fine_tuning.recipe(tasks)]).members[0].sample(tasks[0])


@pytest.fixture(autouse=True)
def made_up_latencies(monkeypatch):
    monkeypatch.setattr(slice_limits, "request_of", lambda model: model.members[1].layers.part)
    monkeypatch.setattr(slice_limits, "latency_of", latency)


def latency(part):
    """It is not quite additive. The whole encoder takes 11.6."""
    trained = len(part.layers) * (0.5 + 0.4 * part.heads + 0.65 * math.sqrt(part.feed_forward))
    return 1 + trained + 5.3 * part.frozen_layers


def settings_with(**changes):
    return SearchSettings(tasks="unused", run_dir="unused", trials=1, **changes)


def limits_of(tasks, **limits):
    return SliceLimits(tasks, TRIALS, fine_tuning.recipe(tasks), settings_with(**limits))


def planned_slices(tasks, seconds=math.inf, **changes):
    members = fine_tuning.planned(tasks, TRIALS, settings_with(**changes), seconds)["members"]
    architecture = tasks[0].description["backbone"]["architecture"]
    return [Slice.of(member["choices"], architecture) for member in members]


def test_one_trace_of_the_shared_layers_gives_every_slice_its_own_states(sample):
    shared, added = SharedLayers(sample, most_frozen=1), 0.1 * sample.states(2)

    @tf.function(autograph=False)
    def run(architecture):
        with shared.running(architecture):
            return shared(sample, added)

    for architecture in SLICES:
        own = TunedLayers(sample.backbone, to_slice(architecture))
        own.start(lambda: sample)
        np.testing.assert_allclose(run(tf.constant(architecture)), own(sample, added), atol=1e-4)
    assert run.experimental_get_tracing_count() == 1


def test_dropping_units_that_never_vary_changes_nothing(sample):
    backbone, constant = sample.backbone, np.arange(UNITS) % 3 == 0
    kernel = backbone.layers[0]["expand_kernel"]
    before = kernel.numpy()
    kernel.assign(np.where(constant, 0.0, before))
    try:
        texts = backbone.split(tf.constant(["the old dog barks", "a very quiet owl hoots?"]))
        sequences = backbone.sequences(texts)
        own = TunedLayers(backbone, Slice(0, (0,), HEADS, UNITS - constant.sum()))
        own.start(lambda: sequences)
        np.testing.assert_allclose(own(sequences), sequences.states(1), atol=1e-5)
    finally:
        kernel.assign(before)


def test_a_step_moves_only_the_weights_of_its_slice(sample):
    shared = SharedLayers(sample, most_frozen=1)
    optimizer = SparseAdam(shared.variables, learning_rate=0.01, gradient_norm=1.0)

    def moved_by(architecture):
        before = {name: variable.numpy() for name, variable in shared.variables.items()}
        with tf.GradientTape() as tape, shared.running(tf.constant(architecture)):
            loss = tf.reduce_mean(tf.sin(shared(sample)))
        optimizer.apply(loss, tape.gradient(loss, shared.variables))
        names = ("heads_kernel", "contract_kernel", "merge_bias")
        return [np.unique(np.nonzero(shared.variables[n] - before[n])[0]).tolist() for n in names]

    assert moved_by([0, 1, 2, 1, 0]) == [[0], [0, 1], [0]]
    assert moved_by([1, 2, 1, 0, 1]) == [[HEADS, HEADS + 1], [UNITS], [1]]


def test_the_weights_of_any_slice_are_predicted_exactly(tasks):
    def weights(part):
        member = with_choices(fine_tuning.recipe(tasks), **part.choices)
        return tasks[0].with_members([linear_member(), member]).weight_count

    part = Slice(1, (1,), 3, 7)
    assert limits_of(tasks[:1], max_weights=weights(part)).filled(part) == part
    assert limits_of(tasks[:1], max_weights=weights(part) - 1).filled(part).feed_forward == 6


def test_every_pick_is_a_slice_near_the_limit(tasks):
    limits = limits_of(tasks[:1], max_latency_ms=9.5)
    assert limits.load(limits.whole) > 1
    limits.whole = limits.whole._replace(layers=tuple(range(5)))  # At the same prices.
    space = SliceSpace(limits)
    picks = tf.constant(list(itertools.product(*map(range, space.choices.sizes))))
    slices = set(map(to_slice, space.architectures(picks).numpy()))
    for part in slices:
        assert Slice.of(part.choices, {**limits.architecture, "layers": 5}) == part
        assert 0.7 < limits.load(part) <= 1
    assert set(space.shapes) <= slices
    assert {part.frozen_layers for part in slices} == {0, 1}
    triples = {part.layers for part in slices if len(part.layers) == 3}
    assert triples == {(0, *rest) for rest in itertools.combinations(range(1, 5), 2)}


def test_a_slice_that_is_slower_than_predicted_loses_units(tasks):
    limits = limits_of(tasks[:1], max_latency_ms=8)
    predicted = limits.filled(Slice(0, (0, 1), 2, 0))
    assert latency(predicted) > 8
    assert 6.5 < latency(limits.checked(predicted)) < 8


def test_a_machine_that_has_become_busy_costs_a_slice_no_units(tasks, monkeypatch):
    limits = limits_of(tasks[:1], max_latency_ms=8)
    calm = limits.checked(limits.filled(Slice(0, (0, 1), 2, 0)))
    monkeypatch.setattr(slice_limits, "latency_of", lambda part: 2 * latency(part))
    assert limits.checked(calm) == calm


@pytest.mark.parametrize(
    ("limits", "layers"),
    [
        ({"max_latency_ms": 13}, [(0, 1), (0, 1)]),  # Pairs are read together, and apart.
        ({"max_latency_ms": 2}, []),
        ({"max_weights": 900}, []),
    ],
)
def test_nothing_is_searched_if_all_or_nothing_fits(tasks, monkeypatch, limits, layers):
    monkeypatch.delattr(slice_search, "SliceSpace")
    assert [part.layers for part in planned_slices(tasks, **limits)] == layers


def test_without_time_for_a_search_a_usual_slice_is_taken(tasks, monkeypatch):
    monkeypatch.setattr(fine_tuning, "work_a_second", lambda _: 1e-5)
    monkeypatch.delattr(slice_search, "SliceSearch")
    (part,) = planned_slices(tasks[:1], 1000, max_latency_ms=9)
    assert 7 < latency(part) < 9


@pytest.mark.parametrize(
    "strategy", ["reinforce", "random", pytest.param("evolution", marks=pytest.mark.slow)]
)
def test_the_slice_with_the_best_reward_is_ranked_first(tasks, monkeypatch, strategy):
    """The reward is made up: heads pay on the first task, which counts, and not on the second."""

    def reward_fn(member, batch, objective):
        sign = 1.0 if member.description["task"] == "order" else -1.0
        return lambda: sign * tf.cast(member.layers.shared._chosen.architecture[1], tf.float32)

    recipe, space = fine_tuning.recipe(tasks), SliceSpace(limits_of(tasks, max_latency_ms=9))
    monkeypatch.setattr(tasks[0].member_class(recipe), "reward_fn", reward_fn)
    settings = settings_with(strategy=strategy)
    search = slice_search.SliceSearch(tasks, [3.0, 1.0], space, recipe, settings, steps=60)
    assert search.run()[0].heads == HEADS
    drawn = space.architectures(search.strategy.sample(tf.constant([0, 0], tf.int64), count=200))
    assert (np.mean(drawn[:, 1] == HEADS) > 0.6) == (strategy != "random")


def test_a_near_miss_of_the_latency_limit_is_timed_again():
    def is_fast_enough(*timings):
        return choosing._is_fast_enough(SimpleNamespace(latency_ms=iter(timings).__next__), 10)

    assert is_fast_enough(12, 11, 9)
    assert not is_fast_enough(*[11] * 5)
    assert not is_fast_enough(20, 9)


def test_a_search_under_a_limit_fine_tunes_two_slices(tasks, tiny_encoder, once, tmp_path, caplog):
    limit = tasks[0].with_members([fine_tuning.recipe(tasks)]).weight_count
    options = {**MODEL_SEARCH, "trials": 1, "retrain_epochs": 1, "baselines": ""}
    settings = SearchSettings(
        tasks=f"order={once('order', write_order_task)}",
        run_dir=tmp_path,
        embeddings=tiny_encoder,
        max_weights=limit,
        **options,
    )
    with caplog.at_level(logging.INFO):
        result = run_search(settings)
    linear, *others = result["search"]["trials"]
    slices = [trial for trial in others if trial["cell"] == "tuned"]
    assert [trial["outcome"] for trial in slices] == ["finished"] * 2
    assert all(0.9 * limit < linear["weights"] + trial["weights"] <= limit for trial in slices)
    assert caplog.text.count("by reinforce, in 51 steps of shared weights") == 1
