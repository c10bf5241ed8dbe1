import itertools
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies

from casmas_tf.kinds.tagging import space
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.kinds.tagging.model import crf
from casmas_tf.kinds.tagging.model.objective import Tags
from casmas_tf.preprocessing.offsets import split_at_tabs, tokenize

LENGTHS, TAGS = [3, 0, 1, 4], 3
RANDOM = np.random.default_rng(0)
SCORES = tf.constant(RANDOM.normal(0, 2, (sum(LENGTHS), TAGS)), tf.float32)
TRANSITIONS = tf.constant(RANDOM.normal(0, 2, (TAGS + 1, TAGS + 1)), tf.float32)
SPLITTING = {"splits_hyphens": True, "splits_clitics": True}


def every_path(scores, transitions):
    """Yields each sentence's possible tags, with their scores, by listing them all."""
    for own in (one for one in tf.split(scores, LENGTHS) if len(one)):
        paths = np.array(list(itertools.product(range(TAGS), repeat=len(own))))
        closed = np.pad(paths, [(0, 0), (1, 1)], constant_values=TAGS)
        moves = tf.gather_nd(transitions, np.stack([closed[:, :-1], closed[:, 1:]], axis=2))
        yield paths, tf.reduce_sum(moves, 1) + tf.einsum("ptk,tk->p", tf.one_hot(paths, TAGS), own)


def test_the_crf_agrees_with_a_sum_over_all_paths():
    tags = RANDOM.integers(TAGS, size=sum(LENGTHS)).astype("int32")
    true = [own for own in np.split(tags, np.cumsum(LENGTHS)) if len(own)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([SCORES, TRANSITIONS])
        found = crf.total_loss(SCORES, tf.constant(LENGTHS), TRANSITIONS, tf.constant(tags))
        listed = list(every_path(SCORES, TRANSITIONS))
        expected = sum(
            -tf.nn.log_softmax(scores)[paths.tolist().index(own.tolist())]
            for (paths, scores), own in zip(listed, true, strict=True)
        )
    assert float(found) == pytest.approx(float(expected), rel=1e-5)
    for variable in (SCORES, TRANSITIONS):
        gradients = (tape.gradient(loss, variable) for loss in (found, expected))
        np.testing.assert_allclose(*gradients, atol=1e-5)
    marginals = [np.einsum("p,ptk->tk", tf.nn.softmax(s), np.eye(TAGS)[p]) for p, s in listed]
    logs = crf.log_marginals(SCORES, tf.constant(LENGTHS), TRANSITIONS)
    np.testing.assert_allclose(np.exp(logs), np.concatenate(marginals), atol=1e-5)


def test_the_best_path_is_the_best_of_all_paths():
    transitions = TRANSITIONS * (np.arange(TAGS + 1) < TAGS)
    best = [paths[np.argmax(scores)] for paths, scores in every_path(SCORES, transitions)]
    found = crf.best_path(SCORES, tf.constant(LENGTHS), transitions).numpy().tolist()
    assert found == np.concatenate(best).tolist() != np.argmax(SCORES, axis=1).tolist()


def test_the_best_path_among_a_thousand_tags_needs_no_table_of_all_pairs_for_each_sentence():
    """Tag 2n + 1 may follow only tag 2n. Those tables would take 16 GB."""
    transitions = np.zeros([1001, 1001], np.float32)
    transitions[:, 1::2] = np.where(np.eye(1001)[:, :1000:2], 0, -1e9)
    scores = np.tile(tf.one_hot([4, 7], 1000) * [[1], [2]], [4000, 1])
    found = crf.best_path(tf.constant(scores), tf.fill([4000], 2), tf.constant(transitions))
    assert found.numpy().tolist() == [6, 7] * 4000


def test_the_bar_for_a_span_falls_to_half_of_the_f1():
    tags = Tags({"metric": "span_f1", "tags": ["O", "B-X"], "has_spans": True})
    task = mock.Mock(**{"validation.score.return_value": 60.0})
    outputs, sentence = np.log([[0.72, 0.28], [0.68, 0.32]]), Sentence(("a", "b"), (), "")
    assert tags.decoded([sentence], outputs) == [["O", "O"]]
    assert tags.calibrated(task).decoded([sentence], outputs) == [["O", "B-X"]]


def test_a_thousand_tags_leave_room_for_features_unless_the_weights_are_limited():
    assert space.linear_features(1000) == 20_000 and space.linear_features(9) == 111_090
    assert space.linear_features(1000, space.linear_weights(1000, 64)) == 64


def test_too_many_tags_are_refused_before_training(casmas, tmp_path):
    path = tmp_path / "many.conll"
    path.write_text("".join(f"a{n} T{2 * n}\nb T{2 * n + 1}\nc X\n\n" for n in range(1500)))
    flags = [f"--tasks={path}", "--cell=tanh", f"--run_dir={tmp_path}/run"]
    assert "different tags, and the limit is 2,000" in casmas("train", *flags, status=2)


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        (True, "Zoë 's U.S. trip is n't well - known , at $ 3,000.50 ... 北 京"),
        (False, "Zoë's U.S. trip isn't well-known , at $ 3,000.50 ... 北 京"),
    ],
)
def test_raw_text_is_split_as_the_training_data_was(splits, expected):
    text = " Zoë's U.S. trip\nisn't well-known,  at $3,000.50... 北京"
    tokens = tokenize(tf.constant([text]), dict.fromkeys(SPLITTING, splits))
    assert [word.decode() for word in tokens.words.values.numpy()] == expected.split()


@given(
    strategies.lists(strategies.text("aZ1é😀北.,-'s n\t\x01\u00a0\u0301", max_size=12), max_size=4)
)
def test_each_token_stands_at_its_offset_and_only_spaces_are_lost(texts):
    for split in (tokenize, split_at_tabs):
        tokens = split(tf.constant(texts, tf.string), SPLITTING)
        starts = tokens.words.with_values(tokens.starts).to_list()
        for text, words, own in zip(texts, tokens.words.to_list(), starts, strict=True):
            rest = list(text)
            for word, start in zip(map(bytes.decode, words), own, strict=True):
                assert "".join(rest[start : start + len(word)]) == word
                rest[start : start + len(word)] = " " * len(word)
            assert set(rest) <= set(" \t\x01\u00a0")
