import json

import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, TrainSettings, run_train
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.running.task_building import new_task, searchable_task
from casmas_tf.training.optimizer import SparseAdam
from casmas_tf.training.steps import weight_step
from tests.kinds.reading.samples import write_babi, write_squad
from tests.native import assert_servable

KIND = kind_named("reading")


def learned(task, steps, rate=0.01):
    optimizer = SparseAdam(task.variables, learning_rate=rate, gradient_norm=1.0)
    step = weight_step(task, optimizer, batch_size=32, seed=0)
    step.several(tf.constant(0, tf.int64), steps)
    return task


def stories(folder, tasks, **flags):
    settings = SearchSettings(tasks="x", run_dir="x", dropout=0.0, **flags)
    return load_data(Source.parse(str(write_babi(folder, tasks, 1500))), settings), settings


def test_a_memory_network_learns_to_find_the_latest_fact(tmp_path, casmas):
    given = {"tasks": write_babi(tmp_path / "babi", [1]), "run_dir": tmp_path / "run"}
    flags = {"units": 20, "batch_size": 16, "learning_rate": 0.01, "retrain_epochs": 8}
    result = run_train(TrainSettings(**given, **flags, cell="memory_network", baselines=()))
    assert result["tasks"]["babi"]["test"]["exact_match"] > 95
    assert_servable(tmp_path / "run/export/babi/1")
    context = "Ada went to the attic. Ada went to the garden.\nOmar went to the office."
    rows = [{"context": text, "question": "Where is Ada?"} for text in (context, "")]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    printed = casmas("predict", f"--model={tmp_path}/run", f"--input={tmp_path}/rows.json")
    found, empty = map(json.loads, printed.splitlines())
    assert (found["answer"], found["start"], found["end"], empty["start"]) == ("garden", 39, 45, -1)


def test_mac_learns_to_find_an_object_by_two_attributes(tmp_path):
    data, settings = stories(tmp_path, [0], units=16)
    task = learned(new_task(data, "mac", settings), 250)
    assert task.evaluate("test").scores["exact_match"] > 90


def test_the_hops_are_a_choice_and_chain_two_facts_where_the_linear_path_cannot(tmp_path):
    data, settings = stories(tmp_path, [1, 2])
    assert "hops" in [choice.name for choice in KIND.model_space([data], settings).choices]
    linear = searchable_task(data, settings, {})
    network = linear.with_members(
        [{"cell": "tanh", "choices": {"units": 16, "hops": 3}, "weight": 1.0}]
    )
    scores = [
        own.validation.score(learned(own, 300).validation_outputs()) for own in (linear, network)
    ]
    assert scores[0] < 80 < 95 < scores[1]


@pytest.mark.parametrize(
    ("tasks", "flag", "cause"),
    [
        ("synthetic/logic", "--cell=mac", "only for questions about stories"),
        ("{}/squad", "--cell=memory_network", "cannot give spans"),
        ("{}/squad", "--cell=preset:bert", "give it as --embeddings"),
    ],
)
def test_a_network_is_refused_where_it_cannot_answer(tasks, flag, cause, tmp_path, casmas):
    write_squad(tmp_path / "squad", count=10)
    flags = [f"--tasks={tasks.format(tmp_path)}", flag, f"--run_dir={tmp_path}/run"]
    assert cause in casmas("train", *flags, status=2)
