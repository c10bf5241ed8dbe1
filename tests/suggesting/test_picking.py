import numpy as np

from casmas_tf.suggesting.picking import pick

SIZES = [50, 20, 10, 5]
GROUPS = np.repeat(range(4), SIZES)
VECTORS = np.eye(4)[GROUPS] + np.random.default_rng(0).normal(0, 0.01, [85, 4])


def picks(wanted, counts=None, vectors=VECTORS, random_share=0.0, **options):
    counts = np.ones(len(vectors)) if counts is None else counts
    return pick(counts, wanted, vectors.__getitem__, random_share=random_share, seed=0, **options)


def test_each_cluster_gets_a_row_that_says_how_many_it_stands_for():
    found = picks(4, counts=np.where(GROUPS == 3, 20, 1))
    assert [(GROUPS[one.place], one.stands_for) for one in found] == [
        *[(3, 100), (0, 50), (1, 20), (2, 10)]
    ]


def test_clusters_with_labels_are_passed_over():
    assert {GROUPS[one.place] for one in picks(2, labelled=VECTORS[[0, 50]])} == {2, 3}


def test_doubtful_rows_differ_from_each_other():
    doubts = np.zeros(85)
    doubts[:18], doubts[-2:] = 0.9, 0.5
    found = picks(2, doubts=doubts)
    assert [GROUPS[one.place] for one in found] == [0, 3] and found[0].place < 18


def test_random_rows_are_spread_through_the_list():
    reasons = [one.reason for one in picks(40, random_share=0.25)]
    assert [reasons[start : start + 4].count("random") for start in range(0, 40, 4)] == [1] * 10


def test_no_row_comes_twice_even_if_the_vectors_are_equal():
    for wanted in (7, 10, 30):
        found = picks(wanted, vectors=np.ones([10, 3]), random_share=0.2)
        assert len({one.place for one in found}) == len(found) == min(wanted, 10)
