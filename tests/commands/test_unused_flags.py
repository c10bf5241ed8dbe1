"""A flag takes effect, or is refused before training."""

import json

import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings
from casmas_tf.planning.resolve import resolve
from casmas_tf.products.recipes import Recipe
from casmas_tf.running.model_search.lanes import on_its_own
from casmas_tf.runs.folder import RunFolder
from casmas_tf.training import replicas
from tests.samples import rows, word_task, write_rows

ADDING = "continual --from_run={run} --add_to=order --tasks=order={pets}"


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("search --tasks={pets}", "--separate_encoders"),
        ("continual --tasks={pets}", "--separate_encoders"),
        ("train --tasks={pets} --model_spec={run}/models/order.json", "--max_tokens=9"),
        ("train --tasks={pets} --model_spec={run}/models/order.json", "--embeddings=elmo"),
        ("train --tasks={pets} --cell=linear", "--max_tokens=40"),
        ("train --tasks={pets} --cell=linear", "--embeddings=elmo"),
        ("train --tasks={scores} --cell=gru", "--class_weights=balanced"),
        ("search --tasks={scores}", "--class_weights=nosuch:5"),
        ("continual --tasks={pets} --method=joint", "--minutes=1"),
        ("continual --tasks={pets} --method=joint", "--max_weights=5000"),
        ("continual --tasks={pets} --method=joint_finetune", "--trials=1"),
        ("continual --tasks={pets} --method=replay", "--max_latency_ms=1"),
        (ADDING, "--max_weights=5000"),
        (ADDING, "--strategy=random"),
        (ADDING, "--units=5"),
        ("train --tasks={pets} --model_spec={run}/models/order.json", "--dropout=0.4"),
    ],
)
def test_an_unused_flag_is_refused(command, flag, casmas, pets, model_run, tmp_path):
    scores = write_rows(tmp_path / "scores.tsv", rows(60, [str(n / 7) for n in range(30)]))
    arguments = command.format(pets=pets, run=model_run, scores=scores).split()
    printed = casmas(*arguments, flag, f"--run_dir={tmp_path}/run", status=2)
    assert f"{flag.partition('=')[0]} has no effect on" in printed
    assert not (tmp_path / "run").exists()


def test_a_run_stores_its_plan_and_replays_what_was_inherited(model_run, pets, tmp_path):
    assert RunFolder(model_run).read_identity()["plan"] == {
        "procedure": "model search",
        "budget": "2 trials",
    }
    joint = resolve(
        ContinualSettings(from_run=model_run, tasks=pets, method="joint", run_dir=tmp_path)
    )
    assert joint.settings.trials == 2
    with RunFolder(tmp_path).claim(joint.identity, joint.settings):
        flags = [f"--flagfile={tmp_path}/settings.flags", "--run_dir=new"]
    assert resolve(Recipe.read("continual", flags).settings).identity == joint.identity


def test_a_final_training_keeps_the_mirrored_devices():
    mirrored = tf.distribute.MirroredStrategy(["CPU:0"])
    with replicas.spread_over(mirrored), on_its_own():
        assert replicas._strategy() is mirrored


def test_the_weights_of_a_transfer_to_more_classes_stay_within_the_limit(casmas, tmp_path):
    """The target's smallest linear path is larger than the one that the search has fitted."""
    source = word_task(tmp_path, "few", "ab", count=40)
    target = word_task(tmp_path, "many", [f"class{n}" for n in range(30)], count=300)
    flags = [f"--tasks={source}", f"--transfer_to={target}", f"--run_dir={tmp_path}/run"]
    found = casmas("search", *flags, "--max_weights=1000", "--trials=1", "--baselines=", "--json")
    assert 500 < json.loads(found)["tasks"]["many"]["weights"] <= 1000
