import dataclasses
import math

import pytest

from casmas_tf import ContinualSettings, SearchSettings, UserError, run_continual, run_search
from casmas_tf.cells import equations
from casmas_tf.cells.space import KNOWN_CELLS
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.language import space
from casmas_tf.kinds.registry import kind_named
from casmas_tf.models.task import Task
from casmas_tf.planning.resolve import resolve
from casmas_tf.reports.models import worth_rows
from casmas_tf.running.model_search import budget
from casmas_tf.running.model_search.choosing import weights_for_latency
from casmas_tf.running.task_building import searchable_task
from casmas_tf.zoo.entries import Zoo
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


def test_the_best_trial_is_trained_afresh_beside_an_lstm(searched, home, casmas):
    *short, final = searched["search"]["trials"]
    task = searched["tasks"]["story"]
    assert {trial["cell"] for trial in short} == set(KNOWN_CELLS[:2])
    assert final["cell"] == task["cell"] == min(short, key=lambda trial: trial["loss"])["cell"]
    assert searched["search"]["chosen"] == [final["number"]]
    assert [row["name"] for row in task["comparison"]] == ["cell", "lstm"]
    assert all(row["score"] < 1.3 for row in task["comparison"])
    answer = casmas("predict", f"--model={home}/run", "--text=At dawn, the old owl", "--json")
    assert "then hoots." in str(answer)


def test_the_report_shows_the_trials_in_turn_and_what_each_equation_was_worth(searched, home):
    assert "The score of each finished trial" in (home / "run/report.html").read_text()
    equations = [row[0] for row in worth_rows(searched["search"])[1:]]
    assert equations and set(equations) < set(searched["search"]["cell"].split(";"))


def test_the_final_training_gets_as_many_steps_as_there_is_work_for(home):
    plan = resolve(SearchSettings(tasks=home / "story.txt", run_dir="-", **SMALL))
    (data,), kind = plan.datasets, kind_named("language")
    choices = kind.model_space([data], plan.settings).fixed
    tasks = [searchable_task(data, plan.settings, choices)]
    choices = {**choices, "epochs": 2, "epoch_steps": 8}
    short = {"cell": equations.GRU, "choices": choices, "weight": 1.0}
    whole = budget.lengthened(tasks, short, math.inf, 12)
    start, cost = (budget.expected_work(tasks, whole, epochs) for epochs in (0, 12))
    assert whole["choices"]["epochs"] == 12 and whole["choices"]["epoch_steps"] > 30
    cut = budget.lengthened(tasks, short, start + (cost - start) * 0.3, 12)["choices"]
    steps = 0.3 * 12 * whole["choices"]["epoch_steps"]
    assert cut["epochs"] * cut["epoch_steps"] == pytest.approx(steps, rel=0.05)

    assert tasks[0].with_members([short]).weight_count > 2000
    assert tasks[0].with_members([tasks[0].within(short, 2000)]).weight_count <= 2000
    assert tasks[0].within(short, 100) is None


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


def test_searches_start_from_the_zoos_cell():
    assert str(Zoo("").cell("ptb-cell")) == equations.PTB_CELL == KNOWN_CELLS[0]


def test_a_limit_on_latency_narrows_the_network(home, monkeypatch):
    monkeypatch.setattr(Task, "latency_ms", lambda task: task.weight_count / 1000)
    plan = resolve(SearchSettings(tasks=home / "story.txt", run_dir="-", max_latency_ms=20))
    fixed = kind_named("language").model_space(plan.datasets, plan.settings).fixed
    tasks = [searchable_task(plan.datasets[0], plan.settings, fixed)]
    assert tasks[0].weight_count > 100_000
    assert 5_000 < weights_for_latency(tasks, plan.settings) <= 20_000
    with pytest.raises(UserError, match=r"The least that is possible .* about \d\.\d+ ms"):
        weights_for_latency(tasks, dataclasses.replace(plan.settings, max_latency_ms=0.1))
