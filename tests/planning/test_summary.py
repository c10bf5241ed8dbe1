import re

import pytest

from casmas_tf.planning.resolve import resolve
from casmas_tf.planning.summary import summary_of
from tests.planning.test_unused_flags import given


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("search", "Model search on A: 4 minutes, compared with linear and lstm."),
        (
            "search --trials=1 --minutes=2 --baselines=",
            "Model search on A: 1 trial within 2 minutes.",
        ),
        ("search --search_rounds=3", "Cell search on A: 3 rounds, compared with lstm."),
        ("train --cell=gru", "Training of a given model on A: gru for up to 12 epochs."),
        ("train --cell=linear", "Training of a given model on A: linear."),
        ("tune --units=8", "Tuning on A: 12 trials of learning_rate and dropout, 12 epochs each."),
        (
            "continual",
            "Continual run on A: a model search of up to 4 minutes in each step, under "
            "--method=exact.",
        ),
    ],
)
def test_the_first_line_names_the_search_and_its_budget(line, expected):
    task = r"logic \(synthetic\) \([\d,]+ train, [\d,]+ validation, [\d,]+ test\)"
    assert re.sub(task, "A", summary_of(resolve(given(line)))) == expected
