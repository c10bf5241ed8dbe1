"""The methods of `continual` that train on the earlier tasks' data too."""

import shutil

import numpy as np
import pytest

from casmas_tf import ContinualSettings, run_continual
from casmas_tf.errors import UserError
from casmas_tf.runs.stored_model import StoredModel
from tests.reviews import write_domain
from tests.samples import MODEL_SEARCH, write_task

SMALL = {**MODEL_SEARCH, "trials": 0, "retrain_epochs": 2, "vocabulary_size": 600}


@pytest.fixture
def tasks(tmp_path):
    return [write_domain(tmp_path / "books"), write_task(tmp_path / "pets")]


def learn(run, method, export=False, **options):
    settings = ContinualSettings(run_dir=run, method=method, **{**SMALL, **options})
    return run_continual(settings, export=export), StoredModel.load(run / "checkpoints/model.npz")


def shared_parts(memory):
    books, pets = (memory.arrays_of(name) for name in ("books", "pets"))
    return {name.split("/", 3)[3] for name, stored in books.items() if stored in pets.values()}


def test_joint_training_gives_texts_and_pairs_one_encoder_and_a_head_each(tasks, tmp_path):
    result, memory = learn(tmp_path / "run", "joint", tasks=tasks, export=True)
    assert {"words_vectors", "forward/state_kernel"} <= shared_parts(memory)
    assert "head_kernel" not in shared_parts(memory)
    assert [task["members"][0]["alone"] > 65 for task in result["tasks"].values()] == [True] * 2
    assert result["joint_export"]["weights"] <= memory.weight_count


def test_fine_tuning_leaves_each_task_its_own_copy(tasks, tmp_path):
    result, memory = learn(tmp_path / "run", "joint_finetune", tasks=tasks, retrain_epochs=1)
    assert not shared_parts(memory) and result["tasks"]["pets"]["test"]["accuracy"] > 90


def test_replay_goes_on_training_earlier_tasks_and_so_needs_their_data(tasks, tmp_path):
    tasks = [tasks[1], tasks[0]]
    _, first = learn(tmp_path / "first", "replay", tasks=tasks[:1])
    result, later = learn(
        tmp_path / "later", "replay", tasks=tasks[1:], from_run=tmp_path / "first"
    )
    assert result["tasks"]["pets"]["members"] == result["step_details"][1]["retrained"]["pets"]
    head = "tasks/pets/member_0/head_kernel"
    assert first.arrays_of("pets")[head] != later.arrays_of("pets")[head]
    assert "words_vectors" in shared_parts(later)
    _, at_once = learn(tmp_path / "at-once", "replay", tasks=tasks)
    np.testing.assert_equal(at_once.weights, later.weights)

    shutil.rmtree(tasks[0])
    with pytest.raises(UserError, match=r"the data of pets at .* is gone"):
        learn(tmp_path / "no", "replay", tasks=tasks[1:], from_run=tmp_path / "first")
