"""A model's life at the command line: a search, a task added later, then a task corrected."""

import json
import shutil

import pytest

from casmas_tf import ContinualSettings, run_continual
from casmas_tf.reports.sequence_pictures import kernel_owners
from casmas_tf.runs.stored_model import StoredModel
from tests.samples import contents, pet_rows, word_task, write_cells, write_rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("life")


@pytest.fixture(scope="module")
def added(folder, search_run):
    before = contents(search_run)
    task = word_task(folder, "tags", ["<b>x", "y"])
    run_continual(ContinualSettings(tasks=task, from_run=search_run, run_dir=folder / "added"))
    assert contents(search_run) == before
    return folder / "added"


@pytest.fixture
def answers(casmas, pets):
    def predict(run, task):
        return casmas("predict", f"--model={run}", f"--task={task}", f"--input={pets}/test.tsv")

    return predict


def test_a_search_goes_on_with_its_own_settings_and_answers(added, search_run, answers):
    assert answers(added, "pets") == answers(search_run, "pets") != answers(added, "tags")
    flags = (added / "settings.flags").read_text().split()
    assert {"--units=8", "--nodes=3", "--learning_rate=0.02", "--method=exact"} <= set(flags)
    result = json.loads((added / "result.json").read_text())
    assert [step["method"] for step in result["step_details"]] == ["enas", "exact"]
    pets = result["tasks"]["pets"]
    assert pets["stored_weights"] == pets["weights"]
    assert (added / "examples/step-1/pets.json").read_text() == (
        added / "examples/step-2/pets.json"
    ).read_text()


def test_the_summary(casmas, added):
    text = casmas("continual", f"--flagfile={added}/settings.flags")
    for part in ("Test score after", "1  pets (enas)", "(kept)", " of 4", "Weights stored", "+0.0"):
        assert part in text


def test_the_report_has_the_verdict_the_matrix_and_the_blocks(added):
    page = (added / "report.html").read_text()
    order = ["No earlier task&#39;s score has changed", "The cells", ">same<", "The shared weights"]
    assert sorted(order, key=page.index) == order
    assert "&lt;b&gt;x" in page and "<b>x" not in page

    memory = StoredModel.load(added / "checkpoints/model.npz")
    title, _, owners = next(kernel_owners(memory))
    assert title == "state → 0" and len(owners) == memory.tasks["tags"].units > 8
    assert (owners[:8, :8] == 0).all() and (owners[8:] == 1).all() and (owners[:, 8:] == 1).all()


def test_publishing_it_adds_only_the_new_task(casmas, added, search_run, tmp_path):
    casmas("publish", f"--model={search_run}", f"--serving_dir={tmp_path}")
    printed = casmas("publish", f"--model={added}", f"--serving_dir={tmp_path}", "--json")
    assert json.loads(printed)["models"] == {
        "pets": {"version": 1, "changed": False},
        "tags": {"version": 1, "changed": True},
    }
    flags = [f"--model={added}", f"--serving_dir={tmp_path}", "--name=one"]
    assert "Pick one with --task" in casmas("publish", *flags, status=2)


def test_evaluate_picks_each_tasks_model_by_its_name(casmas, added, folder, pets):
    stored = json.loads((added / "result.json").read_text())["tasks"]
    tasks = f"--tasks={folder}/tags,{pets}"
    scored = json.loads(casmas("evaluate", f"--model={added}", tasks, "--json"))["tasks"]
    assert {name: scored[name]["test"] for name in stored} == {
        name: stored[name]["test"] for name in stored
    }
    error = casmas("predict", f"--model={added}", f"--input={pets}/test.tsv", status=2)
    assert "several tasks (pets, tags). Pick one with --task" in error


def test_an_update_with_a_new_class_changes_no_other_task_and_needs_none_of_its_data(
    casmas, added, folder, answers, tmp_path
):
    bare = tmp_path / "bare"
    for name in ("run.json", "result.json", "checkpoints/model.npz"):
        (bare / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(added / name, bare / name)
    cows = [(first, "the cow", "moos") for first, _, _ in pet_rows(60, 5)]
    corrected = write_rows(tmp_path / "corrected.tsv", pet_rows(300, 4) + cows)
    flags = [f"--from_run={bare}", f"--run_dir={tmp_path}/new", f"--cells={added}"]
    (folder / "tags").rename(folder / "away")
    try:
        text = casmas("continual", *flags, "--update=pets", f"--tasks={corrected}")
    finally:
        (folder / "away").rename(folder / "tags")

    assert "not rescored" in text and "(without tags)" in text
    assert answers(tmp_path / "new", "tags") == answers(added, "tags")
    assert "moos" in answers(tmp_path / "new", "pets")
    result = json.loads((tmp_path / "new/result.json").read_text())
    assert result["steps"][2]["tags"] is None and result["steps"][2]["pets"] > 90
    assert result["backward_transfer"] is None and not result["tasks"]["tags"]["rescored"]
    assert list(StoredModel.load(tmp_path / "new/checkpoints/model.npz").tasks) == ["tags", "pets"]
    # The flags that it stored give the same run again.
    assert casmas("continual", f"--flagfile={tmp_path}/new/settings.flags") == text


def test_an_update_that_loses_classes_says_so_and_keeps_the_metric(casmas, tmp_path):
    def task(name, classes):
        return f"--tasks=tags={word_task(tmp_path, name, classes, count=40)}"

    small = ["--units=4", "--retrain_epochs=1", "--method=none", "--nodes=1"]
    small.append(f"--cells={write_cells(tmp_path / 'cells', tags='tanh')}")
    own = ["--metric=macro_f1", "--class_weights=balanced"]
    casmas("continual", task("a", "xyz"), *small, *own, f"--run_dir={tmp_path}/one")
    update = [f"--from_run={tmp_path}/one", "--update=tags", task("b", "zw")]
    text = casmas("continual", *update, *small, f"--run_dir={tmp_path}/two")
    lost = "can no longer answer 2 of the earlier classes: x, y."
    assert lost in text and lost in (tmp_path / "two/report.html").read_text()
    heading, first, second = text[text.index("Test score after") :].splitlines()[:3]
    assert len(first) < heading.index("tags (test rows of step 2)") < len(second)
    card = json.loads((tmp_path / "two/export/tags/1/assets.extra/casmas.json").read_text())
    assert (card["metric"], card["weighting"]) == ("macro_f1", ["balanced"])
    casmas("publish", f"--model={tmp_path}/one", f"--serving_dir={tmp_path}/s")
    assert lost in casmas("publish", f"--model={tmp_path}/two", f"--serving_dir={tmp_path}/s")


def test_mistakes_are_named_before_anything_is_written(
    casmas, added, folder, pets, lstm_run, tmp_path
):
    def error(*flags, origin=added, run=tmp_path / "run"):
        return casmas("continual", f"--from_run={origin}", f"--run_dir={run}", *flags, status=2)

    new = "--tasks=synthetic/logic"
    assert "made for --units=8, not --units=64" in error(new, "--units=64")
    assert "has lstm, which has no edges" in error(new, origin=lstm_run)
    assert "outside --from_run" in error(new, run=added / "more")
    assert "has learned all of --tasks" in error(f"--tasks={pets}")
    assert "--update=pets, or add" in error(f"--tasks=pets={folder}/tags")
    assert "no task 'tag'. Did you mean tags" in error("--update=tag")
    cells = write_cells(tmp_path / "cells", logic="tanh,0:relu")
    assert "has 2 nodes, but the run has --nodes=3" in error(new, f"--cells={cells}")

    copy = shutil.copytree(added, tmp_path / "copy")
    (copy / "checkpoints/model.npz").write_bytes(b"PK")
    assert "model.npz is damaged" in error(new, origin=copy)
    (copy / "result.json").unlink()
    assert "has not finished" in error(new, origin=copy)
    assert not (tmp_path / "run").exists() and not (added / "more").exists()

    again = [f"--flagfile={added}/settings.flags", f"--cells={added}"]
    assert "its --cells was another" in casmas("continual", *again, status=2)


def test_compare_takes_a_step(casmas, added):
    printed = casmas("compare", f"{added}@1", f"{added}@2")
    assert "score the same on every example" in printed and "tags" not in printed
    assert list(json.loads(casmas("compare", added, f"{added}@2", "--json"))["tasks"]) == [
        *("pets", "tags")
    ]
    assert "the steps 1 to 2" in casmas("compare", f"{added}@3", added, status=2)
