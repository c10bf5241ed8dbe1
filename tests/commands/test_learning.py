import pytest

from casmas_tf import SearchSettings, TrainSettings, run_search, run_train


@pytest.mark.slow
def test_a_cell_learns_the_logic_that_a_bag_of_words_cannot(tmp_path):
    settings = TrainSettings(
        tasks="synthetic/logic", run_dir=tmp_path, cell="tanh,0:relu,0:identity", retrain_epochs=8
    )
    task = run_train(settings)["tasks"]["logic"]
    assert task["synthetic"] and task["test"]["accuracy"] > 70
    assert "logic (synthetic)" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_short_search_on_sick_is_far_above_the_majority_class(real_data, tmp_path):
    short = {"search_rounds": 2, "controller_steps": 5, "derive_samples": 5, "retrain_epochs": 5}
    short |= {"shortlist": 1, "baselines": (), "data_version": 1}
    result = run_search(SearchSettings(tasks=real_data / "sick", run_dir=tmp_path, **short))
    task = result["tasks"]["sick"]
    assert round(task["majority"]["accuracy"], 1) == 56.7
    assert task["test"]["accuracy"] > 73
