import itertools

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import UserError
from casmas_tf.writing.decoding import BeamSearch, greedy
from casmas_tf.writing.marks import END
from casmas_tf.writing.next_words import follow, together
from casmas_tf.writing.parallel import ParallelWriter
from casmas_tf.writing.t5 import t5_named
from casmas_tf.writing.transformer import Block, Stack, Transformer

BLOCK = Block(width=8, layers=2, heads=2, head_size=4, units=12)
IDS = tf.random.stateless_uniform([3, 12], [0, 0], 2, 9, tf.int32)
REAL = tf.sequence_mask([12, 1, 7])


@pytest.mark.parametrize(
    "choices", [{}, {"convolution": 3, "gated": True, "span": "strided"}, {"span": "local"}]
)
def test_a_transformer_writes_step_by_step_what_it_is_trained_on_and_ignores_padding(choices):
    model = Transformer(BLOCK._replace(**choices), read=9, written=9, seed=0)
    for name in ("encoder/distances", "decoder/distances"):
        model.variables[name].assign(tf.random.stateless_normal([32, 2], [0, 0]))
    encoded = model.encoded(IDS, REAL)
    losses = model.losses(encoded, IDS[::-1], tf.fill([3], 12))
    followed = follow(model.next_words(encoded), IDS[::-1])
    np.testing.assert_allclose(-np.sum(followed.log_probabilities, 1), losses, rtol=1e-4)
    assert ((followed.attention[:, 0] > 0) == REAL).numpy().all()
    alone = model.encoded(IDS[2:, :7], REAL[2:, :7])
    np.testing.assert_allclose(alone.values[0], encoded.values[2, :7], atol=1e-5)


@pytest.mark.parametrize(
    ("span", "seen"), [("full", range(12)), ("local", range(5)), ("strided", [*range(5), 8])]
)
def test_a_token_sees_only_its_span(span, seen):
    stack = Stack("encoder", BLOCK._replace(layers=1, span=span), seed=0, is_decoder=False)
    with tf.GradientTape() as tape:
        tape.watch(values := tf.random.stateless_normal([1, 12, 8], [0, 0]))
        first = stack(values, REAL[:1])[0][0, 0, 0]
    assert np.flatnonzero(tape.gradient(first, values)[0, :, 0]).tolist() == list(seen)


def test_an_ensembles_beams_have_its_probabilities_and_each_sources_limit():
    models = [Transformer(BLOCK, read=9, written=6, seed=seed) for seed in (0, 1)]

    def both(each):
        return together([m.next_words(m.encoded(IDS, REAL), each) for m in models], [1, 3])

    words, scores = BeamSearch(3, tf.constant([2, 5, 4]), 0.0, min_words=9)(both(3))
    assert np.sum(words != END, axis=2).tolist() == [[2] * 3, [5] * 3, [4] * 3]
    gains = follow(both(1), words[:, 1]).log_probabilities
    np.testing.assert_allclose(np.sum(gains * (words[:, 1] != END).numpy(), 1), scores[:, 1], 1e-4)


def test_the_parallel_writers_loss_sums_all_ways_to_fill_the_slots():
    writer = ParallelWriter(BLOCK, read=9, written=4, seed=0, slots=2)
    encoded = writer.encoded(IDS[:1, :2], REAL[:1, :2])
    shares, totals = tf.nn.softmax(encoded.values[0]).numpy(), {}
    for path in itertools.product(range(4), repeat=4):
        words = tuple(word for word, _ in itertools.groupby(path) if word != END)
        totals[words] = totals.get(words, 0) + shares[range(4), path].prod()
    targets = tf.constant([[3, 2, END, END], [2, 2, END, END], [2, 2, 2, END]])
    losses = writer.losses(encoded.at([0, 0, 0]), targets, tf.constant([3, 3, 4]))
    np.testing.assert_allclose(losses[:2], -np.log([totals[3, 2], totals[2, 2]]), rtol=1e-4)
    assert (2, 2, 2) not in totals and losses[2] > 20


def test_the_real_t5_translates():
    try:
        t5 = t5_named("hf://google-t5/t5-small")
    except UserError:
        pytest.skip("T5 cannot be downloaded")
    t5.load(model := t5.transformer())
    ids, lengths = t5.ids(tf.constant(["translate English to German: The house is wonderful."]))
    words, _ = greedy(model.next_words(model.encoded(ids, tf.sequence_mask(lengths))), 20)
    assert b"".join(t5.spelled(words).numpy()[0]) == b" Das Haus ist wunderbar."
