import json
import tomllib

import pytest

from casmas_tf import ReproduceSettings, run_reproduce
from casmas_tf.products.recipes import Recipe
from casmas_tf.running.run_setup import run_in_folder
from casmas_tf.settings import flag_text
from tests.clips import SMALL_CAPTIONER, feature_task
from tests.samples import FLAGS, SMALL_SEARCH, pet_rows, write_rows

PAPER = tomllib.loads((FLAGS / "paper/tables.toml").read_text())
TINY = {**SMALL_SEARCH, "search_rounds": 1, "retrain_epochs": 1, "embeddings": "learned"}


def changes(values):
    return " ".join(flag_text(name, value) for name, value in values.items())


def glue(data, *names):
    for seed, name in enumerate(names):
        write_rows(data / f"glue/{name}/train.tsv", pet_rows(90, seed))
        write_rows(data / f"glue/{name}/dev.tsv", pet_rows(40, seed + 9))
    return data


def test_without_data_every_figure_of_the_paper_is_marked_as_not_run(casmas, tmp_path):
    text = casmas("reproduce", "all", f"--data={tmp_path}/data", f"--run_dir={tmp_path}/runs")
    figures = sum(len(row["paper"]) for one in PAPER["tables"].values() for row in one["rows"])
    assert text.count(f"not run: no data at {tmp_path}/data/") == figures
    assert "Multi-task cell   RTE    accuracy   53.9" in text
    assert not list(tmp_path.iterdir())


def test_each_row_reads_something_that_its_run_makes():
    for row in (row for one in PAPER["tables"].values() for row in one["rows"]):
        command, flagfile, *flags = PAPER["runs"][row["run"]].split()
        flags = [f"--flagfile=flags/paper/{flagfile}", *flags, "--run_dir=unused"]
        settings = Recipe.read(command, flags).settings
        tasks, targets = (
            [task.rpartition("/")[2].lower() for task in getattr(settings, name, ())]
            for name in ("tasks", "transfer_to")
        )
        assert ("step" in row or "hours" in row["paper"]) >= (command == "continual")
        assert (
            "hours" in row["paper"] or row["task"].lower() in (targets or tasks)[: row.get("step")]
        )
        if "baseline" in row:
            alone = [f"{name}-cell" for name in tasks + targets] * settings.transfer_table
            assert row["baseline"] in [*settings.baselines, *alone]


def test_what_has_data_is_run_and_set_beside_the_paper(casmas, tmp_path, monkeypatch):
    def interrupt(plan, *arguments, **options):
        if plan.command == "search":
            raise KeyboardInterrupt
        return run_in_folder(plan, *arguments, **options)

    flags = [f"--data={glue(tmp_path, 'WNLI')}", f"--run_dir={tmp_path}/runs"]
    flags.append(f"--changes={changes(TINY)} --noseparate_encoders")
    assert "not run: not begun" in casmas("reproduce", "1", "--norun", *flags)
    monkeypatch.setattr("casmas_tf.running.driver.run_in_folder", interrupt)
    casmas("reproduce", "1", *flags, status=130)
    flags.append("--norun")
    rows = json.loads(casmas("reproduce", "1", "--json", *flags))["tables"]["1"]["rows"]
    (done,) = (row for row in rows if row["ours"] is not None)
    assert (done["row"], done["task"], done["paper"]) == ("LSTM", "WNLI", 65.1)
    task = json.loads((tmp_path / "runs/wnli-lstm/result.json").read_text())["tasks"]["wnli"]
    assert done["ours"] == task["test"]["accuracy"] and task["selected_on_test"]
    assert json.loads((tmp_path / "runs/wnli-lstm.time.json").read_text())["seconds"] > 0
    assert "not the paper's settings" in casmas("reproduce", "1", *flags)
    for more in ([], ["--norun"]):  # A small run must not pass for one of the paper's size.
        assert "holds another run" in casmas("reproduce", "1", *flags[:2], *more, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("6", "no table '6'"),
        ("", "--tables is required"),
        ("1 --changes=--unit=3", "Did you mean --units"),
        ("1 --changes=--units=0", "--units must be at least 1"),
        ("1 --changes=--tasks=x", "cannot have --tasks"),
    ],
)
def test_mistakes(casmas, arguments, cause):
    assert cause in casmas("reproduce", *arguments.split(), status=2)


@pytest.mark.slow
def test_every_table_runs(tmp_path):
    glue(tmp_path, "QNLI", "RTE", "WNLI")
    for seed, name in enumerate(["msrvtt", "msvd", "didemo"]):
        feature_task(tmp_path / name, seed=seed)
    small = changes({**SMALL_CAPTIONER, **TINY, "word_size": 8}) + " --noseparate_encoders"
    settings = ReproduceSettings(tables="all", data=tmp_path, run_dir=tmp_path / "r", changes=small)
    rows = [row for table in run_reproduce(settings)["tables"].values() for row in table["rows"]]
    assert all(row["ours"] is not None for row in rows if row["metric"] != "meteor")
