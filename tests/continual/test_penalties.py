import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import BlockSparsity, L2Pull, OrthogonalChange, SparseChange, UserError
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.updates import Update

SHAPES = {"kernel": (4, 3), "state_kernel": (4, 2, 3), "edge_kernels": (3, 4, 2, 3), "bias": (2, 3)}
FORMULAS = {
    BlockSparsity: lambda theta, psi: np.linalg.norm(theta + psi, axis=1).sum(),
    SparseChange: lambda theta, psi: np.linalg.norm(psi, axis=1).sum(),
    OrthogonalChange: lambda theta, psi: np.linalg.norm(theta.T @ psi) ** 2,
    L2Pull: lambda theta, psi: np.linalg.norm(psi) ** 2,
}


def papers_matrices(name, values):
    if name == "bias":
        return [vector[:, None] for vector in values]
    if name == "edge_kernels":
        return [edge[:, part] for edge in values for part in (0, 1)]
    return [values] if name == "kernel" else [values[:, 0], values[:, 1]]


def formula(kind, name, theta, psi):
    pairs = zip(papers_matrices(name, theta), papers_matrices(name, psi), strict=True)
    return 0.3 * sum(FORMULAS[kind](*pair) for pair in pairs)


def begun(kind, name, **options):
    theta, psi = np.random.default_rng(0).normal(size=(2, *SHAPES[name]))
    variable = tf.Variable(theta, dtype=tf.float32, name=name)
    penalty = kind([variable], 0.3, **options)
    penalty.on_train_begin()
    return penalty, variable, theta, psi


def gradient_of(penalty, variable):
    update = Update(None, tf.zeros(variable.shape))
    logs = penalty.adjust({variable.ref(): update})
    return float(logs[penalty.log_name]), update.gradient.numpy()


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("kind", FORMULAS)
def test_value_and_gradient_equal_the_formula(kind, name):
    penalty, variable, theta, psi = begun(kind, name)
    variable.assign(theta + psi)
    value, gradient = gradient_of(penalty, variable)
    assert value == pytest.approx(formula(kind, name, theta, psi), rel=1e-5)
    for index in np.ndindex(psi.shape):
        nudge = np.zeros_like(psi)
        nudge[index] = 1e-6
        rise = formula(kind, name, theta, psi + nudge) - formula(kind, name, theta, psi - nudge)
        assert gradient[index] == pytest.approx(rise / 2e-6, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("kind", [SparseChange, OrthogonalChange, L2Pull])
def test_the_gradient_is_zero_and_not_nan_before_anything_has_changed(kind, name):
    value, gradient = gradient_of(*begun(kind, name)[:2])
    assert value == 0 and np.array_equal(gradient, np.zeros(SHAPES[name]))


def test_only_covered_entries_of_sampled_edges_count_or_move():
    covered = np.zeros(SHAPES["edge_kernels"], bool)
    covered[:2] = True
    penalty, variable, theta, psi = begun(SparseChange, "edge_kernels", covered=[covered])
    before = variable.assign(theta + psi).numpy()
    optimizer = SparseAdam(
        {"w": variable}, learning_rate=0.1, gradient_norm=1, conditions=[penalty]
    )
    sampled = tf.IndexedSlices(tf.zeros([2, 4, 2, 3]), tf.constant([1, 2]))
    logs = optimizer.apply(0.0, {"w": sampled})
    expected = formula(SparseChange, "edge_kernels", theta[1:2], psi[1:2])
    assert float(logs["change_sparsity_penalty"]) == pytest.approx(expected, rel=1e-5)
    assert (variable.numpy() != before).any(axis=(1, 2, 3)).tolist() == [False, True, False]


def test_mistakes():
    with pytest.raises(UserError, match="Build the model first"):
        SparseChange([])
    with pytest.raises(UserError, match="strength must be a number of at least 0"):
        SparseChange([tf.Variable([1.0])], -1)
