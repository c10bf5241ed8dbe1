import keras
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import CellSpec, DagRNN, FrozenBlocks, SparseChange, UserError, search_cell
from casmas_tf.cells import equations
from casmas_tf.own_models.fitting import for_every_model

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(384, 4, 2))
Y = X[:, :, 0].sum(axis=1)
DATA = {"train": (X[:320], Y[:320]), "validation": (X[320:], Y[320:])}
SMALL = {"nodes": 2, "search_rounds": 3, "weight_steps": 10, "controller_steps": 2}
SMALL |= {"cells_per_update": 2, "derive_samples": 6, "shortlist": 1, "retrain_epochs": 6}


def regressor(cell, head=None):
    recurrent = DagRNN(6, cell, name="recurrent")
    layers = [keras.Input((None, 2)), keras.layers.Dropout(0.02), recurrent]
    model = keras.Sequential([*layers, head or keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    return model


def classifier(cell):
    model = keras.Sequential([DagRNN(6, cell), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
    return model


@pytest.fixture(scope="module")
def found():
    return search_cell(regressor, metric="mae", **DATA, **SMALL)


def test_a_callback_does_not_hold_a_fresh_model_to_an_earlier_ones_best():
    stopping = keras.callbacks.EarlyStopping()
    made = for_every_model([stopping])
    stopping.best = 0.0
    assert made(None) == [stopping] and stopping.best == keras.callbacks.EarlyStopping().best


def test_the_lowest_error_leads_and_the_model_has_its_best_epoch(found):
    errors = [error for _, error in found.ranking]
    assert errors == sorted(errors) and errors[0] < errors[-1]
    assert found.cell == found.ranking[0][0] == found.model.get_layer("recurrent").cell.spec
    assert found.score == pytest.approx(found.model.evaluate(*DATA["validation"], verbose=0)[1])
    assert found.score < np.abs(Y).mean() / 4
    assert found.history[-1]["entropy"] < found.history[0]["entropy"]


def test_a_search_that_is_broken_off_resumes_to_the_same_weights(found, tmp_path):
    def break_off(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    given, epochs = {"metric": "mae", "run_dir": tmp_path, **DATA, **SMALL}, []
    with pytest.raises(KeyboardInterrupt):
        callback = keras.callbacks.LambdaCallback(on_epoch_end=break_off)
        search_cell(regressor, callbacks=[callback], **given)
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epochs.append(epoch))
    resumed = search_cell(regressor, callbacks=[callback], **given)
    assert epochs == [1, 2, *range(6)]
    assert (resumed.ranking, resumed.history) == (found.ranking, found.history)
    np.testing.assert_equal(resumed.model.get_weights(), found.model.get_weights())
    assert CellSpec.load(tmp_path / "cell.json") == found.cell
    with pytest.raises(UserError, match="a search with another seed and train"):
        search_cell(regressor, **{**given, "seed": 1, "train": (X[:99], Y[:99])})


def test_several_data_sets_share_one_cell_and_get_a_model_each():
    def batched(rows, column):
        pairs = (X[rows].astype("float32"), X[rows, :, column].sum(axis=1) > 0)
        return tf.data.Dataset.from_tensor_slices(pairs).batch(64).filter(lambda *_: True)

    train, validation = (
        {"first": batched(rows, 0), "second": batched(rows, 1)}
        for rows in (np.s_[:320], np.s_[320:])
    )
    stopping = keras.callbacks.EarlyStopping("val_accuracy", min_delta=1, patience=1, mode="max")
    found = search_cell(
        classifier,
        train=train,
        validation=validation,
        metric="accuracy",
        callbacks=lambda model: [stopping] if hasattr(model.layers[0].cell.spec, "use") else [],
        **SMALL,
    )
    assert len(found.history) == 2 and "val_accuracy/second" in found.history[0]
    assert found.ranking[0][1] == max(score for _, score in found.ranking)
    assert list(found.models) == ["first", "second"] and min(found.scores.values()) > 0.85


def test_continual_callbacks_protect_an_earlier_models_weights_in_every_stage(found):
    seen = []

    def protections(model):
        cell = model.get_layer("recurrent").cell
        seen.append(cell)
        return [FrozenBlocks([(cell.state_kernel, np.s_[:3])]), SparseChange([cell.input_kernel])]

    other = {split: (x, x[:, :, 1].sum(axis=1)) for split, (x, _) in DATA.items()}
    options = {**SMALL, "shortlist": 2, "retrain_epochs": 1, "search_rounds": 1}
    later = search_cell(
        regressor, initial_model=found.model, callbacks=protections, **other, **options
    )
    before = found.model.get_layer("recurrent").cell.state_kernel.numpy()
    assert len(seen) == 4 and "change_sparsity_penalty" in later.history[0]
    for cell in seen:
        assert np.array_equal(cell.state_kernel[:3], before[:3])
        assert not np.array_equal(cell.state_kernel[3:], before[3:])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"build": lambda cell: regressor("tanh")}, "build never uses its argument"),
        ({"build": lambda cell: keras.Sequential([DagRNN(2, cell)])}, "must return a compiled"),
        ({"metric": "accuracy"}, "no metric 'accuracy', but only loss, mae"),
        ({"train": (X, Y[:5])}, r"equally many rows, but have \[384, 5\]"),
        ({"train": X}, "train must be a tuple"),
        ({"validation": tf.data.Dataset.range(2).repeat()}, "validation never ends"),
        ({"validation": {"a": (X, Y)}}, "but validation has"),
        ({"search_round": 1}, "Did you mean"),
    ],
)
def test_mistakes_are_named_before_any_training(given, message, tmp_path):
    with pytest.raises(UserError, match=message):
        search_cell(**{"build": regressor, **DATA, **SMALL, **given}, run_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_trials_try_the_known_cells_and_then_new_equations(monkeypatch):
    monkeypatch.setattr("casmas_tf.own_models.search.KNOWN_CELLS", [equations.GRU])
    found = search_cell(regressor, **DATA, trials=2, shortlist_epochs=1, retrain_epochs=2)
    cells = [cell for cell, _ in found.ranking]
    assert len({cell.equations for cell in cells} - {"", equations.GRU}) == 1
    assert CellSpec.parse(equations.GRU) in cells and found.score < Y.var() / 2
    with pytest.raises(UserError, match="search_rounds has no effect with trials"):
        search_cell(regressor, **DATA, trials=2, search_rounds=1)
