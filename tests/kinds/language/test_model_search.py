import pytest

from casmas_tf import ContinualSettings, SearchSettings, UserError, run_continual, run_search
from casmas_tf.cells import equations
from casmas_tf.cells.space import KNOWN_CELLS
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.language import space
from tests.kinds.language.test_language import write_story
from tests.samples import write_cells

SMALL = {"units": 16, "input_size": 16, "batch_size": 8, "max_tokens": 16, "dropout": 0.05}
SMALL |= {"learning_rate": 0.02, "retrain_epochs": 5}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_story(tmp_path_factory.mktemp("language") / "story.txt").parent


@pytest.fixture(scope="module")
def searched(home):
    given = {"tasks": home / "story.txt", "run_dir": home / "run", "trials": 2}
    return run_search(SearchSettings(**given, **SMALL))


def test_the_best_short_trial_is_trained_at_length_beside_an_lstm(searched, home, casmas):
    *short, final = searched["search"]["trials"]
    task = searched["tasks"]["story"]
    assert {trial["cell"] for trial in short} == set(KNOWN_CELLS[:2])
    assert final["cell"] == task["cell"] == min(short, key=lambda trial: trial["loss"])["cell"]
    assert final["choices"]["epoch_steps"] > short[0]["choices"]["epoch_steps"]
    assert [row["name"] for row in task["comparison"]] == ["cell", "lstm"]
    assert all(row["score"] < 1.3 for row in task["comparison"])
    answer = casmas("predict", f"--model={home}/run", "--text=At dawn, the old owl", "--json")
    assert "then hoots." in str(answer)


def test_a_later_corpus_changes_no_answer(searched, home):
    other = write_story(home / "other.txt", 200, 1)
    given = {"from_run": home / "run", "tasks": other, "run_dir": home / "both", "trials": 1}
    result = run_continual(ContinualSettings(**given), export=False)
    assert result["backward_transfer"] == 0 and result["tasks"]["other"]["test"]["perplexity"] < 3


def test_the_papers_continual_search_refuses_equations(home):
    cells = write_cells(home / "cells", story=equations.GRU)
    with pytest.raises(UserError, match="has a cell with equations"):
        run_continual(ContinualSettings(tasks=home / "story.txt", cells=cells, run_dir=home / "c"))


@pytest.mark.parametrize("cell", [*KNOWN_CELLS, "tanh,0:relu"])
def test_every_cell_gets_about_equally_many_weights(cell):
    member = {"cell": cell, "choices": {"input_size": 64, "layer_weights": 100_000}}
    units = space.units_of(member)
    assert CellSpec.parse(cell).weights(64, units) + 64 * units == pytest.approx(100_000, rel=0.01)
