import functools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from sklearn import metrics

from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.model.objectives import objective_of
from casmas_tf.kinds.text.scoring import evaluate_labels, evaluate_outputs

MACRO_F1 = functools.partial(metrics.f1_score, average="macro")
REFERENCES = {
    ("accuracy", 3): metrics.accuracy_score,
    ("balanced_accuracy", 3): metrics.balanced_accuracy_score,
    ("macro_f1", 3): MACRO_F1,
    ("f1", 2): functools.partial(metrics.f1_score, pos_label=0),
    ("matthews", 2): metrics.matthews_corrcoef,
    ("matthews", 3): metrics.matthews_corrcoef,
    ("accuracy_macro_f1", 3): lambda *both: (metrics.accuracy_score(*both) + MACRO_F1(*both)) / 2,
    ("auc", 2): lambda truths, shares: metrics.roc_auc_score(truths, shares[:, 1]),
    ("auc", 3): functools.partial(metrics.roc_auc_score, multi_class="ovr"),
    ("pearson", 0): lambda *both: scipy.stats.pearsonr(*both)[0],
    ("spearman", 0): lambda *both: scipy.stats.spearmanr(*both)[0],
}


def sample(classes, size, seed):
    """Lopsided labels, and outputs that know something of them and have ties."""
    generator = np.random.default_rng(seed)
    truths = np.minimum(generator.geometric(0.65, size) - 1, (classes or 5) - 1)
    signal = np.eye(classes)[truths] if classes else truths[:, None]
    return truths, np.round(signal + generator.normal(0, 0.7, signal.shape), 1).astype(np.float32)


def judge(metric, classes, truths, outputs):
    names = list(map(str, range(classes)))
    description = {"classes": names, "metric": metric, "positive": "0" * (classes == 2)}
    objective = objective_of({**description, "score_scale": [0.0, 1.0]})
    labels, answers = list(map(str, truths)), objective.answers(tf.constant(outputs)).numpy()
    examples = [Example("a", "b", label, 0) for label in labels]
    return objective, labels, answers, evaluate_outputs(objective.target, examples, answers)


@pytest.mark.parametrize(("metric", "classes"), REFERENCES)
def test_score_and_reward_agree_with_scikit_learn_and_scipy(metric, classes):
    truths, outputs = sample(classes, 300, 0)
    objective, labels, answers, evaluation = judge(metric, classes, truths, outputs)
    given = answers.argmax(1) if classes and metric != "auc" else answers
    expected = REFERENCES[metric, classes](truths, given)
    assert evaluation.scores[metric] == pytest.approx(100 * expected)
    reward = tf.function(objective.reward_of)(objective.truths(labels), tf.constant(outputs))
    assert float(reward) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("metric", "classes"), REFERENCES)
def test_the_interval_is_as_wide_as_new_samples_vary(metric, classes):
    results = [judge(metric, classes, *sample(classes, 300, seed))[3] for seed in range(300)]
    radius = np.mean([np.ptp(one.intervals[metric]) / 2 for one in results])
    assert radius == pytest.approx(1.96 * np.std([one.scores[metric] for one in results]), rel=0.12)


@pytest.mark.parametrize(("metric", "classes"), REFERENCES)
def test_one_label_and_one_answer_give_finite_scores(metric, classes):
    outputs = np.zeros([4, classes or 1], np.float32)
    objective, labels, _, evaluation = judge(metric, classes, [1] * 4, outputs)
    reward = objective.reward_of(objective.truths(labels), tf.constant(outputs))
    assert evaluation.scores[metric] == pytest.approx(100 * float(reward)) == 50 * (metric == "auc")


def test_a_mean_of_metrics_is_reported_with_its_parts():
    scores = evaluate_labels(Target(("a", "b"), "accuracy_f1", "b"), "aaab", "aabb").scores
    assert scores == pytest.approx({"accuracy_f1": 425 / 6, "accuracy": 75, "f1": 200 / 3})
