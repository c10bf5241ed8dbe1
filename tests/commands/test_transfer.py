import json

import pytest

from casmas_tf import CellSpec, SearchSettings, run_search
from casmas_tf.models.task import Task
from tests.samples import SMALL_SEARCH, write_cells

OPTIONS = {**SMALL_SEARCH, "strategy": "evolution", "population": 4, "retrain_epochs": 1}
OPTIONS |= {"search_rounds": 1, "baselines": "least_squares"}


@pytest.fixture(scope="module")
def run(toy_kind, series, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    sources = [f"a={series}/first.series", f"b={series}/last.series"]
    options = {"tasks": sources, "transfer_to": series / "total.series", "transfer_table": True}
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
        run_search(SearchSettings(run_dir=folder / "run", **options, **OPTIONS))
    assert {name for name, split in splits if split == "test"} == {"total"}
    assert splits.index(("total", "test")) > max(
        i for i, (n, _) in enumerate(splits) if n != "total"
    )
    return folder / "run"


def test_the_table_has_every_searchs_cell_trained_on_the_unseen_task(run):
    result = json.loads((run / "result.json").read_text())
    assert (result["method"], list(result["tasks"])) == ("mas", ["total"])
    assert list(result["search"]["validation_examples"]) == ["a", "b"]
    rows = {row["name"]: row for row in result["tasks"]["total"]["comparison"]}
    assert list(rows) == ["cell", "least_squares", "a-cell", "b-cell", "total-cell"]
    assert rows["cell"]["cell"] == result["search"]["cell"]
    for name, search in result["single_task_searches"].items():
        row = rows[f"{name}-cell"]
        assert list(search["validation_examples"]) == [name] and row["cell"] == search["cell"]
        activations = CellSpec.parse(row["cell"]).activations
        assert row["nonlinear_nodes"] == 3 - activations.count("identity")
        assert row["examples"] == 50
    assert [path.name for path in (run / "cells").iterdir()] == ["total.json"]


def test_the_finished_run_prints_the_table_and_warns_of_small_splits(casmas, run, series):
    printed = casmas("search", f"--flagfile={run}/settings.flags")
    for page in (printed, (run / "report.html").read_text()):
        for part in ("evolution on a + b", "Non-identity", "b-cell", "Holm", "of a is too small"):
            assert part in page
    other = (
        "search",
        f"--flagfile={run}/settings.flags",
        f"--transfer_to=other={series}/total.series",
    )
    assert "transfer_to" in casmas(*other, status=2)


def test_a_task_can_be_added_to_the_targets_model(casmas, run, series, tmp_path):
    flags = [f"--from_run={run}", f"--tasks=a={series}/first.series", f"--run_dir={tmp_path}/run"]
    flags.append(f"--cells={write_cells(tmp_path / 'cells', a='tanh,0:relu,0:identity')}")
    result = json.loads(casmas("continual", *flags, "--json"))
    assert list(result["tasks"]) == ["total", "a"] and result["backward_transfer"] == 0


def test_without_a_target_each_task_is_trained_with_the_common_cell(toy_kind, series, tmp_path):
    tasks, options = [series / "first.series", series / "last.series"], {**OPTIONS, "baselines": ""}
    result = run_search(
        SearchSettings(tasks=tasks, run_dir=tmp_path, task_weights=[1, 3], **options)
    )
    assert [task["cell"] for task in result["tasks"].values()] == [result["search"]["cell"]] * 2
    assert sorted(path.name for path in (tmp_path / "export").iterdir()) == ["first", "last"]
    (logs,) = result["search"]["history"]
    assert logs["reward"] == pytest.approx(
        (logs["reward/first"] + 3 * logs["reward/last"]) / 4, 1e-4
    )
