"""The conditions in a model and a training loop that are not ours."""

import keras
import numpy as np
import pytest

import casmas_tf

UNITS = 12
INPUTS = np.random.default_rng(0).normal(size=(256, 4, 3)).astype("float32")
FIRST, SECOND = (INPUTS[:, :, feature].sum(axis=1) > 0 for feature in (0, 1))


def new_model(optimizer=None, **head_options):
    keras.utils.set_random_seed(0)
    cell = casmas_tf.DagCell(UNITS, "tanh,0:relu")
    head = keras.layers.Dense(2, **head_options)
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.RNN(cell), head])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    return model, cell, head


def fit(model, labels, *callbacks, epochs=6):
    return model.fit(INPUTS, labels, 16, epochs, verbose=0, callbacks=callbacks).history


@pytest.fixture(scope="module")
def trained():
    model, cell, _ = new_model()
    fit(model, FIRST)
    return model, cell, model.get_weights()


@pytest.mark.parametrize("name", ["BlockSparsity", "SparseChange", "OrthogonalChange", "L2Pull"])
def test_a_penalty_lowers_its_own_term_and_ends_with_the_fit(trained, name):
    model, cell, start = trained
    terms = []
    for strength in (1e-9, 0.1):
        model.set_weights(start)
        penalty = getattr(casmas_tf, name)(cell.trainable_weights, strength)
        history = fit(model, SECOND, penalty, epochs=3)
        terms.append(history[penalty.log_name][-1] / strength)
        assert np.isfinite(history["loss"]).all() and not model.losses
    assert terms[1] < terms[0] / 2


def test_penalties_add_up_and_leave_a_layers_own_regularizer():
    own = keras.regularizers.L2(0.5)
    model, _, head = new_model(kernel_regularizer=own)
    both = [casmas_tf.BlockSparsity([head.kernel], 1.0), casmas_tf.L2Pull([head.kernel], 2.0)]
    fit(model, FIRST, *both, epochs=1)
    history = model.fit(
        INPUTS, FIRST, len(INPUTS), verbose=0, callbacks=both, validation_data=(INPUTS, FIRST)
    ).history
    alone = model.evaluate(INPUTS, FIRST, len(INPUTS), verbose=0)[0]
    assert history["val_loss"] == [pytest.approx(alone + sum(penalty.value() for penalty in both))]
    assert head.kernel.regularizer is own and float(sum(model.losses)) == float(own(head.kernel))


def test_an_interrupted_fit_leaves_nothing_on_the_model():
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    model, cell, _ = new_model()
    conditions = [
        casmas_tf.FrozenBlocks([(cell.bias, ...)]),
        casmas_tf.BlockSparsity(cell.weights, 100),
    ]
    with pytest.raises(KeyboardInterrupt):
        fit(model, FIRST, *conditions, keras.callbacks.LambdaCallback(on_train_batch_end=interrupt))
    assert not cell.bias.numpy().any() and cell.bias.constraint is None and not model.losses
    assert fit(model, FIRST, epochs=1)["loss"][0] < 1 and cell.bias.numpy().all()


def test_pruning_under_mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model, cell, head = new_model(dtype="float32")
        pruning = casmas_tf.UnitPruning(
            [cell.state_kernel, *cell.edge_kernels, head.kernel], UNITS, 0.3
        )
        history = fit(model, FIRST, pruning, epochs=8)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert 0 < len(pruning.survivors) < UNITS and history["loss"][-1] < history["loss"][0]


def test_frozen_blocks_keep_the_first_units_answers_to_the_bit_and_thaw_afterwards():
    model, cell, _ = new_model(keras.optimizers.AdamW(0.01, weight_decay=0.1, use_ema=True))
    fit(model, FIRST, epochs=1)
    before = [weight.numpy() for weight in cell.weights]
    block = np.s_[:5, :, :5]
    frozen = casmas_tf.FrozenBlocks([(cell.state_kernel, block), (cell.bias, np.s_[:, :5])])
    during = []
    look = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: during.append(cell.state_kernel.numpy()[block].tobytes())
    )
    fit(model, SECOND, frozen, look, epochs=2)
    same = cell.state_kernel.numpy() == before[1]
    assert during == [before[1][block].tobytes()] * 2
    assert same[block].all() and same.sum() == same[block].size
    assert (cell.bias.numpy() == before[2]).all(axis=0).tolist() == [True] * 5 + [False] * 7
    fit(model, SECOND, epochs=1)
    assert (cell.state_kernel.numpy() != before[1]).all()


def test_pruning_silences_whole_units_and_the_model_still_learns():
    model, cell, head = new_model()
    consumers = [cell.state_kernel, *cell.edge_kernels, head.kernel]
    pruning = casmas_tf.UnitPruning(consumers, UNITS, 0.2, protected=1)
    history = fit(model, FIRST, pruning, epochs=24)
    dead = np.setdiff1d(range(UNITS), pruning.survivors)
    assert 0 not in dead and len(dead) >= UNITS // 2
    assert history["units"][0] == UNITS and history["units"][-1] == UNITS - len(dead)
    assert history["accuracy"][-1] > 0.95
    assert not any(kernel.numpy()[dead].any() for kernel in consumers)

    answers = model.predict(INPUTS, verbose=0)
    bias = cell.bias.numpy()
    bias[:, dead] += 3
    cell.bias.assign(bias)
    np.testing.assert_array_equal(model.predict(INPUTS, verbose=0), answers)


def test_mistakes():
    model, cell, head = new_model(keras.optimizers.SGD())
    with pytest.raises(casmas_tf.UserError, match="Adam or AdamW, not SGD"):
        fit(model, FIRST, casmas_tf.UnitPruning([head.kernel], UNITS))
    with pytest.raises(casmas_tf.UserError, match="not a multiple of units=12"):
        casmas_tf.UnitPruning([cell.input_kernel], UNITS)
    with pytest.raises(casmas_tf.UserError, match="does not fit its shape"):
        casmas_tf.FrozenBlocks([(cell.bias, np.s_[:1, :1, :1])])
    with pytest.raises(casmas_tf.UserError, match="not one of the weights of the model"):
        fit(model, FIRST, casmas_tf.L2Pull(new_model()[1].weights))
