import json

import pytest

from casmas_tf import CellSpec, SearchSettings, run_search
from casmas_tf.models.task import Task
from tests.samples import SMALL_SEARCH, word_task

OPTIONS = {**SMALL_SEARCH, "strategy": "evolution", "population": 4, "retrain_epochs": 3}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    sources = [word_task(folder, "a", "xy"), word_task(folder, "b", "xyz", side=0)]
    options = {"tasks": sources, "transfer_to": pets, "transfer_table": True, **OPTIONS}
    splits, evaluate, validate = [], Task.evaluate, Task.validation_score

    def watched(task, split):
        splits.append((task.name, split))
        return evaluate(task, split)

    def watched_candidate(task):
        splits.append((task.name, "validation"))
        return validate(task)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "evaluate", watched)
        patch.setattr(Task, "validation_score", watched_candidate)
        run_search(SearchSettings(run_dir=folder / "run", **options))
    assert {name for name, split in splits if split == "test"} == {"pets"}
    assert splits.index(("pets", "test")) > max(i for i, (n, _) in enumerate(splits) if n != "pets")
    return folder / "run"


def test_the_table_has_every_searchs_cell_trained_on_the_unseen_task(run):
    result = json.loads((run / "result.json").read_text())
    assert (result["method"], list(result["tasks"])) == ("mas", ["pets"])
    assert list(result["search"]["validation_examples"]) == ["a", "b"]
    rows = {row["name"]: row for row in result["tasks"]["pets"]["comparison"]}
    assert list(rows) == ["cell", "lstm", "a-cell", "b-cell", "pets-cell"]
    assert rows["cell"]["cell"] == result["search"]["cell"]
    for name, search in result["single_task_searches"].items():
        row = rows[f"{name}-cell"]
        assert list(search["validation_examples"]) == [name] and row["cell"] == search["cell"]
        activations = CellSpec.parse(row["cell"]).activations
        assert row["nonlinear_nodes"] == 3 - activations.count("identity")
        assert row["examples"] == 80
    assert [path.name for path in (run / "cells").iterdir()] == ["pets.json"]


def test_the_finished_run_prints_the_table_and_warns_of_small_splits(casmas, run):
    printed = casmas("search", f"--flagfile={run}/settings.flags")
    for page in (printed, (run / "report.html").read_text()):
        for part in ("evolution on a + b", "Non-identity", "b-cell", "Holm", "of a is too small"):
            assert part in page
    other = ("search", f"--flagfile={run}/settings.flags", "--transfer_to=synthetic/logic")
    assert "transfer_to" in casmas(*other, status=2)


def test_a_task_can_be_added_to_the_targets_model(casmas, run, tmp_path):
    flags = [f"--from_run={run}", f"--tasks={run.parent}/a", f"--run_dir={tmp_path}"]
    result = json.loads(casmas("continual", *flags, "--json"))
    assert list(result["tasks"]) == ["pets", "a"] and result["backward_transfer"] == 0
