import tensorflow as tf

from casmas_tf import CellSpec
from casmas_tf.metrics.metric import Metric
from casmas_tf.search.shortlist import Shortlist, distinct_cells

CELLS = [
    CellSpec.parse(f"{one},0:{other}") for one in ("tanh", "relu") for other in ("tanh", "relu")
]


def halve(cells, curves):
    calls = []

    def train(cell, epochs):
        calls.append((cells.index(cell), epochs))
        return [curve[epochs - 1] for curve in curves[cells.index(cell)]]

    def mean(scores):
        return tf.reduce_mean(scores, axis=0)

    shortlist = Shortlist(
        cells,
        train,
        mean,
        metrics=[Metric("score", "score")] * len(curves[0]),
        first_epochs=1,
        most_epochs=3,
    )
    if shortlist.rounds:
        shortlist.loop.run()
    return cells.index(shortlist.winner), calls


def test_the_better_half_goes_on_and_a_late_riser_can_win():
    winner, calls = halve(CELLS, [[[50, 99]], [[70, 71]], [[40, 99]], [[60, 80]]])
    assert calls == [(0, 1), (1, 1), (2, 1), (3, 1), (1, 2), (3, 2)]
    assert winner == 3


def test_with_several_tasks_their_combined_score_counts():
    assert halve(CELLS[:2], [[[90], [10]], [[60], [60]]])[0] == 1


def test_a_tie_goes_to_the_shared_weights_choice_and_a_lone_cell_is_not_trained():
    assert halve(CELLS, [[[50, 50]]] * 4)[0] == 0
    assert halve(CELLS[:1], [[[]]]) == (0, [])


def test_a_renumbered_cell_takes_no_second_place():
    texts = ["tanh,0:relu,0:tanh", "tanh,0:tanh,0:relu", "tanh,0:relu,1:tanh"]
    assert list(map(str, distinct_cells(map(CellSpec.parse, texts)))) == texts[::2]
    carried = [CellSpec.parse(f"{text},state=last") for text in texts]
    assert distinct_cells(carried) == carried
