import re
import shlex

import pytest

from casmas_tf.cli.commands import COMMANDS
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from tests.samples import FLAGS


def settings_of(path):
    """What the command at the top of the file gives."""
    command, *arguments = shlex.split(re.search(r"#   casmas (.*)", path.read_text())[1])
    assert arguments[0] == f"--flagfile={path.relative_to(FLAGS.parent)}"
    kind = COMMANDS[command].settings
    return to_settings(kind, parse_flags(command, kind, [f"--flagfile={path}", *arguments[1:]]))


@pytest.mark.parametrize(
    "name", ["pairs", "table1_baseline", "table1_cas", "table2_none", "table4"]
)
def test_the_papers_flagfiles_pin_its_protocol_from_any_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = settings_of(FLAGS / f"paper/{name}.flags")
    assert settings.select_on_dev and settings.separate_encoders and settings.units == 256


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("full", (0.001, 0.001, "own")),
        ("only_2_1", (0.001, 0, "own")),
        ("only_2_2", (0, 0.001, "own")),
        ("none", (0, 0, "own")),
        ("none_rte_cell", (0, 0, "latest")),
    ],
)
def test_the_rows_of_table_2(row, expected):
    found = settings_of(FLAGS / f"paper/table2_{row}.flags")
    assert (
        found.change_sparsity_weight,
        found.orthogonality_weight,
        found.rescore_cell,
    ) == expected
    assert (found.method, found.sparsity_weight) == ("penalty", 0.001)
    assert [task.rpartition("/")[2] for task in found.tasks] == ["QNLI", "RTE"]


def test_table_4_is_the_papers_search():
    found = settings_of(FLAGS / "paper/table4.flags")
    assert [task.rpartition("/")[2] for task in (*found.tasks, *found.transfer_to)] == [
        *("QNLI", "WNLI", "RTE")
    ]
    assert found.transfer_table and not found.standardize_rewards and not found.task_weights
    assert (found.strategy, found.shortlist, found.baselines) == ("reinforce", 1, ("lstm",))


def test_the_demo_needs_no_download():
    assert settings_of(FLAGS / "demo.flags").tasks == ("synthetic/logic",)


@pytest.mark.parametrize("name", ["captions", "table3_cas", "table5"])
def test_the_papers_captioner(name):
    found = settings_of(FLAGS / f"paper/{name}.flags")
    assert (found.units, found.word_size, found.max_frames, found.controller_steps) == (
        *(1024, 512, 50, 500),
    )
