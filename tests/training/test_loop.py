import functools
import json
import math
import types

import keras
import pytest
import tensorflow as tf
import tqdm

from casmas_tf import UserError
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.training.callbacks import KeepBest, StopOnDivergence
from casmas_tf.training.loop import Loop, Phase
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.progress import Progress
from casmas_tf.training.steps import batch_indices


def counting_loop(calls):
    def phase(name, steps):
        def step(number):
            calls.append(f"{name}{int(number)}")
            return {name: number}

        return Phase(name, steps, step)

    return Loop([phase("a", 2), phase("b", 1)], epochs=2)


def test_phases_take_turns_and_count_their_own_steps():
    loop = counting_loop(calls := [])
    loop.run([keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(extra=1))])
    assert calls == ["a0", "a1", "b0", "a2", "a3", "b1"]
    assert loop.history == [{"a": 0.5, "b": 0, "extra": 1}, {"a": 2.5, "b": 1, "extra": 1}]


def test_an_error_does_not_land_on_the_line_of_the_progress_bar(capsys):
    bar, failing = Progress("title"), keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        counting_loop([]).run([bar, failing])
    assert capsys.readouterr().err.endswith("left\n")


def test_a_loop_goes_on_from_the_state_before_any_step():
    whole, states = counting_loop(calls := []), []
    whole.run(
        [
            keras.callbacks.LambdaCallback(
                on_train_batch_begin=lambda batch, logs: states.append(
                    json.dumps(whole.get_state())
                )
            )
        ]
    )
    assert len(states) == 6
    for done, state in enumerate(states):
        resumed = counting_loop(rest := [])
        resumed.set_state(json.loads(state))
        resumed.run()
        assert (rest, resumed.history) == (calls[done:], whole.history)


def test_a_stock_keras_callback_can_stop_it():
    loop = Loop([Phase("a", 1, lambda number: {"loss": number})], epochs=9)
    loop.run([keras.callbacks.EarlyStopping("loss", mode="min", patience=2)])
    assert len(loop.history) == 3


def test_progress_goes_to_stderr_with_the_time_left(capsys):
    counting_loop([]).run([Progress("search", ("a",))])
    printed = capsys.readouterr()
    assert not printed.out
    assert "100%" in printed.err and "left, a 2.5" in printed.err


def test_many_non_finite_steps_in_a_row_end_the_run():
    optimizer = SparseAdam({"w": tf.Variable([0.0])}, learning_rate=0.5, gradient_norm=1)

    def step(number):
        loss = tf.constant(1.0 if number == 2 else math.nan)
        return {"loss": loss, **optimizer.apply(loss, {"w": tf.ones([1])})}

    loop = Loop([Phase("weights", 20, step)], epochs=1)
    with pytest.raises(UserError, match=r"3 steps in a row.*--learning_rate below 0\.5"):
        loop.run([StopOnDivergence(optimizer, limit=3)])
    assert loop.position == 6


def test_training_ends_on_the_weights_that_validation_liked_best():
    weight = tf.Variable(0)

    def evaluate(split):
        assert split == "validation"
        return Evaluation({"accuracy": [None, 50, 70, 70, 60][int(weight)]}, {}, {})

    task = types.SimpleNamespace(variables={"w": weight}, evaluate=evaluate)
    task.objective = types.SimpleNamespace(checkpoint_metric=Metric("accuracy", "accuracy"))
    best = KeepBest(task)
    Loop([Phase("weights", 1, lambda _: {"w": weight.assign_add(1)})], epochs=4).run([best])
    assert (int(weight), int(best.epoch)) == (2, 2)


@pytest.mark.parametrize(
    ("size", "batch_size"), [(1, 4), (2, 4), (10, 4), (64, 8), (65, 8), (257, 64)]
)
def test_every_epoch_shows_every_example(size, batch_size):
    steps = math.ceil(size / batch_size)
    epochs = [
        [
            batch_indices(size, batch_size, 0, tf.constant(number, tf.int64)).numpy().tolist()
            for number in range(epoch * steps, (epoch + 1) * steps)
        ]
        for epoch in range(2)
    ]
    for batches in epochs:
        assert {index for batch in batches for index in batch} == set(range(size))
        assert all(len(set(batch)) == min(size, batch_size) for batch in batches)
    assert size < 10 or epochs[0] != epochs[1]


def test_progress_can_be_turned_off_as_with_tqdm_disable(monkeypatch, capsys):
    disabled = functools.partialmethod(tqdm.tqdm.__init__, disable=True)
    monkeypatch.setattr(tqdm.tqdm, "__init__", disabled)
    counting_loop([]).run([Progress("search", ("a",))])
    assert not capsys.readouterr().err
