import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from casmas_tf.kinds.text.linear import continuing, fitting
from casmas_tf.kinds.text.linear.blocks import Block, BlockTable
from casmas_tf.kinds.text.linear.features import GROUPS, Bag
from casmas_tf.kinds.text.linear.model import Items

KEYS = st.sets(st.integers(0, 12).map(lambda key: GROUPS * key))


@given(st.lists(KEYS.filter(bool), min_size=1, max_size=4), st.lists(KEYS, min_size=1, max_size=3))
def test_a_table_gives_the_product_of_each_wanted_block(known, texts):
    generator, dense, blocks = np.random.default_rng(0), [], []
    for keys in map(sorted, known):
        blocks.append(Block.of(np.array(keys), generator.normal(size=[len(keys), 2]), np.ones(1)))
        dense.append(np.zeros([13 * GROUPS, 2]))
        dense[-1][keys] = blocks[-1].values.numpy()
    features = np.zeros([len(texts), 13 * GROUPS])
    for row, keys in enumerate(texts):
        features[row, list(keys)] = 1 / np.sqrt(len(keys) or 1)
    rows, keys = map(tf.constant, features.nonzero())
    items = Items(Bag(rows, keys), tf.ones_like(keys, tf.float32), tf.zeros([len(texts), 0]))
    found = BlockTable(blocks).sums(items, blocks[::-2])
    np.testing.assert_allclose(found, features @ np.hstack(dense[::-2]), atol=1e-5)


def test_earlier_outputs_are_mapped_by_name_or_by_fitting_or_not_at_all():
    generator = np.random.default_rng(0)
    targets = np.eye(2)[generator.integers(2, size=400)]
    examples = fitting.Examples([], targets, np.ones(400))
    noise = generator.normal(size=[400, 2])

    def mapping(outputs):
        return continuing.find_mapping(outputs, np.eye(2), examples)

    assert np.array_equal(mapping(1.5 * targets + noise).matrix, np.eye(2))
    swapped = mapping(1.5 * targets[:, ::-1] + noise).matrix
    assert swapped[0, 1] > 0.3 and swapped[0, 0] < -0.3
    assert mapping(noise) is None


def test_a_model_of_many_classes_must_explain_more_of_the_labels_to_be_read():
    generator = np.random.default_rng(0)
    targets = np.eye(2)[generator.integers(2, size=4000)]
    examples = fitting.Examples([], targets, np.ones(4000))

    def mapping(classes, signal):
        outputs = generator.normal(size=[4000, classes])
        outputs[:, :2] += signal * targets
        return continuing.find_mapping(outputs, np.zeros([classes, 2]), examples)

    assert mapping(classes=2, signal=0.9) is not None
    assert mapping(classes=50, signal=0.9) is None
    assert mapping(classes=50, signal=2.5) is not None
