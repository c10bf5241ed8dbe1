import numpy as np

from casmas_tf.cells.choice import linear_member
from casmas_tf.runs.stored_model import StoredModel, StoredTask

ENSEMBLE = StoredTask("linear", 0, "", {}, members=[linear_member()])
CELL = StoredTask("tanh", 2, "", {})
TAUGHT, OWN = np.array([0.5, 2.0]), np.array([0.25, 3.0, 4.0])


def test_a_task_that_is_learned_again_as_a_cell_keeps_only_what_others_read():
    model = StoredModel().with_ensemble("a", ENSEMBLE, {"tasks/a/x": TAUGHT, "tasks/a/y": OWN})
    model = model.with_ensemble("b", ENSEMBLE, {"tasks/b/x": TAUGHT})
    assert model.weight_count == 5 and model.tasks_read_by("b") == ["a"]
    model = model.with_task("a", CELL, {"shared/kernel": np.ones(10), "tasks/a/head": np.ones(20)})
    assert model.weight_count == 32
    assert model.without(["b"]).weight_count == 30


def test_removing_a_task_keeps_what_its_step_did_to_the_others():
    steps = (
        {"task": "a", "scores": {"a": 1}},
        {"task": "b", "scores": {"a": 2, "b": 3}, "retrained": {"a": ["second"]}},
        {"task": "c", "scores": {}, "retrained": {"a": ["third"], "b": ["third"]}},
    )
    model = StoredModel(steps=steps)
    assert model.without(["a", "c"]).steps == (
        {"task": "b", "scores": {"b": 3}, "retrained": {"b": ["third"]}},
    )
    assert model.steps[1]["retrained"] == {"a": ["second"]}
